import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from numpy.testing import assert_allclose

from spherule.errors import InstallationError
from spherule.text import SentenceEncoder
from spherule.text.encoder import Recipe, basic_recipe

MODEL = "Xenova/all-MiniLM-L6-v2"
TEXTS = ["My card was stolen", "A thief took my Visa", "It rains in Oslo", " ", "word " * 5000]


@pytest.fixture(scope="module")
def encoder():
    try:
        hf_hub_download(MODEL, "tokenizer.json")
    except OSError:
        pytest.skip("The model hub is out of reach.")
    return SentenceEncoder(MODEL)


def test_meaning_decides_and_a_blank_text_has_no_direction(encoder):
    fractions = []
    rows = encoder.encode(TEXTS, fractions.append)
    assert_allclose(np.linalg.norm(rows, axis=1), [1, 1, 1, 0, 1], atol=1e-6)
    assert rows[0] @ rows[1] > rows[0] @ rows[2] + 0.3
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


def test_the_default_keeps_its_originals_limit_and_the_recipe_of_stored_rows(encoder):
    assert encoder.recipe == basic_recipe(MODEL) == Recipe(max_tokens=256)


def test_a_folder_gives_a_lone_text_the_row_that_the_hub_gave_it_in_a_batch(encoder):
    folder = hf_hub_download(MODEL, "tokenizer.json").removesuffix("tokenizer.json")
    copy = SentenceEncoder(folder)
    assert copy.recipe == encoder.recipe
    assert_allclose(copy.encode(TEXTS[:1])[0], encoder.encode(TEXTS)[0], atol=1e-6)


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(InstallationError, match=r"model\.onnx"):
        SentenceEncoder(tmp_path)
