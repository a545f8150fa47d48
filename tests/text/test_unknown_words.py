"""Words that a vocabulary lacks can be searched for, and count against a text's similarity."""

import pickle

import numpy as np
import orjson
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from spherule import BregmanKMeans, Index, Shards, SphericalKMeans, TextVectorizer
from spherule.insights import Insights
from spherule.text import Vocabulary

ZEBRA = 358_571_446


def tickets(n_texts, seed=0):
    """On four subjects, with a long tail of words, so that some occur once."""
    rng = np.random.default_rng(seed)
    return [
        " ".join(f"s{n % 4}w{word}" for word in rng.zipf(2.1, rng.integers(4, 9)))
        for n in range(n_texts)
    ]


def off_topic(n_texts):
    """Each has a subject's commonest word, which alone would make it typical."""
    return [f"s{n % 4}w1 dentist{n} appointment{n}" for n in range(n_texts)]


def test_a_whole_row_weighs_an_unknown_word_as_one_that_a_single_text_used():
    vocabulary, _ = Vocabulary.fit(["cats dog", "dogs", "the"])
    whole = vocabulary.transform(["dog and zebras zebra", "zebra", "the", "cats"], whole=True)
    first = np.log([4 / 2, 4 / 1]) ** 1.25 * [1, 1 + np.log(2)]
    first /= np.linalg.norm(first)
    assert_allclose(whole.data, [*first, 1, 1], rtol=1e-6)
    # Stored rows hold this column, so no release may give the word another.
    assert whole.indices.tolist() == [0, ZEBRA, ZEBRA, 1]
    rows, shares = vocabulary.split(whole)
    assert_allclose(rows.toarray(), [[1, 0], [0, 0], [0, 0], [0, 1]], rtol=1e-6)
    assert_allclose(shares, [first[1] ** 2, 1, 1, 0], rtol=1e-6)


def test_rows_to_cluster_are_those_of_the_terms_alone():
    texts, vectorizer = [*tickets(1500), "zebra"], TextVectorizer()
    rows = vectorizer.fit_transform(texts)
    assert rows.shape[1] == len(vectorizer.get_feature_names_out())
    assert_array_equal(rows.toarray(), vectorizer.transform(texts).toarray())
    expected = np.pad(Vocabulary.fit(texts)[1].toarray(), [(0, 0), (0, 1)])
    assert_allclose(rows.toarray(), expected, atol=1e-6)
    assert rows[-1:].nnz == 0
    assert "<unknown>" not in vectorizer.top_terms(rows, np.zeros(len(texts), int), 9999)[0]


def test_an_index_finds_a_word_that_occurs_once():
    texts = [*tickets(1500), "invoice 77120 overdue"]
    vectorizer = TextVectorizer().fit(texts)
    index = Index.build(vectorizer.search_rows(texts))
    scores, found = index.search(vectorizer.search_rows(["77120"]), 2)
    assert found[0, 0] == 1500
    assert scores[0, 0] > scores[0, 1] == 0


@pytest.mark.parametrize("estimator", [SphericalKMeans, BregmanKMeans])
@pytest.mark.parametrize("n_fitted", [600, 3000])
def test_texts_of_unknown_words_are_outliers_and_ordinary_ones_keep_the_rate(estimator, n_fitted):
    vectorizer = TextVectorizer()
    rows = vectorizer.fit_transform(tickets(n_fitted))
    found = Insights(estimator(4, random_state=0).fit(rows), rows, vectorizer=vectorizer)
    ordinary, odd = map(vectorizer.transform, (tickets(3000, seed=1), [*off_topic(50), "zebra"]))
    assert found.outliers(ordinary).mean() == pytest.approx(0.05, abs=0.02)
    assert found.outliers(odd).all()
    assert found.outliers(Shards.of([odd[:9], odd[9:]])).all()
    assert not found.drift(ordinary).drifted
    assert {"similarity", "outliers"} <= set(found.drift(odd).signs)


def test_a_vocabulary_of_format_1_still_ignores_unknown_words():
    vectorizer = TextVectorizer().fit(["cats dog", "dogs"])
    record = orjson.loads(vectorizer.vocabulary_.to_bytes()) | {"version": 1}
    for name in ("n_texts", "unknown_weight"):
        del record[name], vars(vectorizer.vocabulary_)[name]
    stored = Vocabulary.from_bytes(Vocabulary.from_bytes(orjson.dumps(record)).to_bytes())
    assert stored.transform(["dog zebra"], whole=True).toarray().tolist() == [[1, 0]]
    pickled = pickle.loads(pickle.dumps(vectorizer))
    assert pickled.get_feature_names_out().tolist() == ["dog", "cats"]
    assert pickled.transform(["dog zebra"]).toarray().tolist() == [[1, 0]]
