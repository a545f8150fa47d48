"""Write the saved indexes and pickles that tests/test_stored_library.py opens, with their answers.

    python -m scripts.make_library_fixture VERSION

Run it with the release whose files are to keep opening. The fixture of a release never changes.
"""

import pickle
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
from scipy import sparse

from spherule import BregmanKMeans, Index, SphericalKMeans, TextVectorizer

FOLDER = Path(__file__).parents[1] / "tests" / "stored"
TEXTS = ["late parcels", "the parcel is lost", "card declined", "my cards were blocked"]


def write(folder):
    rng = np.random.default_rng(0)
    rows = rng.integers(1, 30, (10_100, 4)).astype(np.float32)  # Enough to be calibrated.
    few = sparse.csr_array(rows[:200] * (rows[:200] > 9))
    answers = {"queries": rows[:8] + rng.random((8, 4), np.float32)}
    for name, indexed in {"cells": rows, "flat": rows[:200], "sparse": few}.items():
        (index := Index.build(indexed)).save(folder / name)
        answers[name] = index.search(answers["queries"], 5)[0]
    estimators = {
        "cosine": SphericalKMeans(3, random_state=0).fit(rows[:200]).refit(rows[:300]),
        "sparse": SphericalKMeans(3, metric="inner_product", random_state=0).fit(few),
        "bregman": BregmanKMeans(3, metric="kl", random_state=0).fit(rows[:200]),
    }
    for name, estimator in estimators.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(estimator))
        answers[f"{name}.pickle"] = estimator.transform(answers["queries"])
    vectorizer = TextVectorizer().fit(TEXTS)
    (folder / "vectorizer.pickle").write_bytes(pickle.dumps(vectorizer))
    answers["vectorizer.pickle"] = vectorizer.transform(["a lost card and a dentist"]).toarray()
    np.savez(folder / "answers.npz", **answers)


if __name__ == "__main__":
    target = FOLDER / f"library-{sys.argv[1]}.zip"
    with (
        tempfile.TemporaryDirectory() as folder,
        zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        write(Path(folder))
        for path in sorted(Path(folder).rglob("*.*")):
            archive.write(path, path.relative_to(folder))
    print(f"Wrote {target}, {target.stat().st_size:,} bytes.")
