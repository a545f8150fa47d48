import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from spherule import SphericalKMeans, TextVectorizer
from spherule.errors import InvalidOptionError, NoTermsError, UnknownVersionError
from spherule.text import Vocabulary, top_terms

# Three texts on one subject and three on another, with a term that each subject should show.
SUBJECTS = {
    "en": (
        "The printer is out of toner|Our printers jam and the toner leaks|A printer ate the paper|"
        "Please pay the bill|The bill was paid twice|Who pays these bills?",
        {"printer", "bill"},
    ),
    "de": (
        "Der Drucker hat keinen Toner|Die Drucker sind ohne Toner|Das Papier steckt im Drucker|"
        "Die Rechnung ist falsch|Wir haben die Rechnungen bezahlt|Ist die Rechnung bezahlt?",
        {"Drucker", "Rechnung"},
    ),
    "fr": (
        "Le moteur est en panne|Les moteurs sont dans un garage|Le garage répare le moteur|"
        "La facture est fausse|Nous avons payé les factures|Une facture pour vous",
        {"moteur", "facture"},
    ),
    "ru": (
        "Принтер не печатает|В принтере нет бумаги|Этот принтер жуёт бумагу|"  # noqa: RUF001
        "Посылка не пришла|Где моя посылка?|Курьер потерял посылку",
        {"Посылка"},
    ),
    "zh": (
        "我们的足球队赢了比赛|足球比赛在今天举行|他是足球队的教练|"
        "股票的价格上涨了|投资者在买股票|股票市场的投资风险",
        {"足球", "股票"},
    ),
    "ja": (
        "サッカーの試合に勝ちました|これからサッカーの試合です|この試合はとても楽しかったです|"
        "株価がまた上がりました|その会社の株価です|投資家はこの株価を見ています",
        {"試合", "株価"},
    ),
}
ENGLISH = SUBJECTS["en"][0].split("|")


@pytest.mark.parametrize("language", SUBJECTS)
def test_six_short_texts_split_by_subject_with_terms_as_written(language):
    texts, expected = SUBJECTS[language]
    vectorizer = TextVectorizer()
    rows = vectorizer.fit_transform(texts.split("|"))
    labels = SphericalKMeans(2, random_state=0).fit(rows).labels_
    assert vectorizer.language_ == language
    assert labels.tolist() in ([0, 0, 0, 1, 1, 1], [1, 1, 1, 0, 0, 0])
    assert expected <= {term for terms in vectorizer.top_terms(rows, labels, 3) for term in terms}


def test_rows_are_unit_tf_idf():
    vocabulary, rows = Vocabulary.fit(["cats cats dog", "Dogs", "the"])
    assert vocabulary.terms == ["dog", "cats"]
    first = np.log([4 / 2, 4 / 1]) ** 1.25 * [1, 1 + np.log(2)]
    assert_allclose(rows.toarray(), [first / np.linalg.norm(first), [1, 0], [0, 0]], rtol=1e-6)
    assert rows.dtype == np.float32


def test_a_stored_vocabulary_treats_texts_exactly_as_the_fit_did():
    rng = np.random.default_rng(0)
    stock = " ".join(texts for texts, _ in SUBJECTS.values()).replace("|", " ").split()
    texts = [" ".join([*rng.choice(stock, 8), f"once{number}"]) for number in range(1200)]
    vocabulary, rows = Vocabulary.fit(texts)
    stored = Vocabulary.from_bytes(vocabulary.to_bytes())
    assert "once7" not in stored.terms
    assert_array_equal(stored.transform(texts).toarray(), rows.toarray())
    assert_array_equal(stored.transform(texts[7:8]).toarray(), rows[7:8].toarray())


def test_case_width_and_composition_do_not_matter():
    vocabulary, _ = Vocabulary.fit(["Straße café", "other words"], "de")
    rows = vocabulary.transform(["Straße café", "STRASSE \uff43\uff41\uff46e\u0301"]).toarray()
    assert rows.any()
    assert_array_equal(rows[0], rows[1])


@pytest.mark.parametrize(
    "texts",
    [
        ["apple cake", "apple cake!", "car"],
        ["die cast", "war film", "hat"],
        ["son", "car seat", "pour over", "a pile of bricks"],
    ],
)
def test_english_words_that_are_fillers_elsewhere_stay(texts):
    vocabulary, rows = Vocabulary.fit(texts)
    assert vocabulary.language.code == "en"
    assert np.diff(rows.indptr).all()


def test_the_stop_words_of_a_second_language_go_too():
    german = "der die das und ist nicht ein eine mit auf für von den dem sich auch wir Drucker"
    vocabulary, _ = Vocabulary.fit([*ENGLISH * 8, german])
    assert vocabulary.language.code == "en"
    assert {"Drucker", "und", "the"} & set(vocabulary.terms) == {"Drucker"}


@pytest.mark.parametrize(
    ("text", "cause"), [("", "no words"), ("!!!", "no words"), ("the of", "stop")]
)
def test_a_text_without_terms_is_an_error_alone_and_unassigned_among_others(text, cause):
    with pytest.raises(NoTermsError, match=cause):
        Vocabulary.fit([text])
    pipeline = make_pipeline(TextVectorizer(), SphericalKMeans(2, random_state=0))
    labels = pipeline.fit_predict([*ENGLISH, text])
    assert (labels >= 0).tolist() == [True] * 6 + [False]


def test_unknown_languages_and_versions_are_refused_by_name():
    with pytest.raises(InvalidOptionError, match="klingon"):
        Vocabulary.fit(ENGLISH, "klingon")
    with pytest.raises(UnknownVersionError, match="version 99"):
        Vocabulary.from_bytes(b'{"version": 99}')


def test_top_terms_are_distinctive_and_ignore_unassigned_rows():
    texts = ["acme apples 2024", "acme apples 2024", "acme pears", "acme pears", "zebras"]
    vocabulary, rows = Vocabulary.fit(texts)
    terms = top_terms(rows, np.array([0, 0, 2, 2, -1]), 3, vocabulary)
    assert terms == [["apples", "acme", "2024"], [], ["pears", "acme"]]


def test_the_vectorizer_can_be_cloned_and_pickled():
    fitted = clone(TextVectorizer(language="en")).fit(iter(ENGLISH))
    copy = pickle.loads(pickle.dumps(fitted))
    [column] = copy.transform(np.array(["the toner"])).indices
    assert copy.get_feature_names_out()[column] == "toner"


def test_text_and_formats_load_neither_the_engine_nor_scikit_learn():
    code = "import sys, spherule.text, spherule.formats; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sklearn", "spherule.engine", "onnxruntime"} & set(loaded)
