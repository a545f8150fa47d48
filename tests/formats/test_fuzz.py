"""Seeded damage to a file of each format: it is read, or refused with an error of ours."""

import json
import os
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tests.service.test_uploads import MATRIX_FILES, TEXT_FILES

from spherule import formats
from spherule.errors import InputError
from spherule.formats.readers import json as json_files

FILES = TEXT_FILES | MATRIX_FILES | {"t.jsonl": b'{"id": 1, "vector": [1, 2]}\n[3, 4]\n'}
FILES["s.json"] = b'[{"sparse": {"indices": [1], "values": [2]}, "weight": 2, "metadata": {}}]'
FILES["a.mtx"] = b"%%MatrixMarket matrix array real general\n2 2\n1\n2\n3\n4\n"
FILES["s.mtx"] = b"%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n2 1\n3 3\n"
AWKWARD = [b"", b"\0", b"\xff", b"\n", b'"', b",", b"[", b"{", b"-1", b"9" * 20, b"1e999", b"null"]
N_DAMAGED = int(os.environ.get("SPHERULE_FUZZ_EXAMPLES", "150"))


def damaged(content, rng):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(content) + 1)
        put = rng.choice([rng.randbytes(1), rng.choice(AWKWARD), content[at : at + 9] * 2])
        content = content[:at] + put + content[at + rng.choice([0, 1, len(put), len(content)]) :]
    return content


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_gives_sound_documents_or_a_clear_error(tmp_path, name):
    rng, path, n_refused = random.Random(name), tmp_path / "upload", 0
    for _ in range(N_DAMAGED):
        path.write_bytes(damaged(FILES[name], rng))
        try:
            batches = list(formats.read(path, None, name))
        except InputError:
            n_refused += 1
            continue
        for batch in batches:
            if batch.texts is not None:
                batch.texts.validate(full=True)
                assert len(batch.texts) == len(batch)
            if (rows := batch.vectors) is not None:
                assert (rows.shape[0], rows.dtype) == (len(batch), np.float32)
                assert np.isfinite(rows.data if batch.kind == "sparse" else rows).all()
    assert n_refused


def test_damage_that_would_crash_a_library_is_refused(read):
    with pytest.raises(InputError):
        read(b"%%MatrixMarket matrix coordinate real general\n3 3 2\n2 2 1x")
    # The histogram of a required column's levels has one count, and this one has two.
    optional, required = b"\x25\x02\x18\x04text", b"\x25\x00\x18\x04text"
    assert optional in FILES["t.parquet"]
    with pytest.raises(InputError):
        read(FILES["t.parquet"].replace(optional, required))


values = st.recursive(
    st.integers(-9, 9) | st.text('[]{},"\\ a'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("},{"), inner, max_size=2),
    max_leaves=8,
)


@settings(deadline=None, derandomize=True, max_examples=300)
@given(items=st.lists(values, min_size=1), data=st.data())
def test_a_list_that_is_cut_anywhere_is_split_between_its_items(items, data):
    text = json.dumps(items).encode()[1:]
    found, cut = json_files._whole_items(text[: data.draw(st.integers(0, len(text)))], 1)
    assert found + json.loads(b"[" + text[cut + 1 if found else 0 :]) == items
