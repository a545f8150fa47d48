from functools import cache
from itertools import combinations, product

import numpy as np
import pytest

from spherule import copies
from spherule.errors import InvalidOptionError, LimitExceededError
from spherule.text.copies import pairs as search
from spherule.text.words import as_arrow

FORM = "Describe what went wrong with your order, when you noticed it, and what we should do now. "


def pairs(texts, threshold=0.95):
    found = copies.text_pairs([as_arrow(texts)], threshold)
    return {
        (one, other): score for one, other, score in zip(*(a.tolist() for a in found), strict=True)
    }


def groups(texts, threshold=0.95):
    found = copies.text_duplicates([as_arrow(texts)], threshold)
    return {kept: dropped.tolist() for kept, dropped in found.groups().items()}


DISTINCT = [
    ("please cancel", "please do not cancel"),
    ("I can log in", "I can't log in"),
    ("a refund came", "no refund came"),
    ("it is typical", "it is atypical"),
    ("turn it on", "turn it off"),
    ("very satisfied", "satisfied"),
    ("ask my employer", "ask my employee"),
    ("undo the charge", "undo the change"),
    ("invoice 48213", "invoice 48231"),
    ("for eight days", "for eighty days"),
    ("dziewięć dni", "dziesięć dni"),
    ("seat 1 23", "seat 12 3"),
    ("pay 1.50", "pay 150"),
    ("balance -5", "balance 5"),
    ("pay $5", "pay €5"),
    ("from A to B", "from B to A"),
    ("grade: A", "grade:"),
    ("state: LA", "state: AZ"),
    ("name: Daniel", "name: Daniela"),
    ("bank DEUTDEFF", "bank DEUTDKFF"),
    ("in C#", "in C"),
    ("service 👍", "service 👎"),
    ("service :)", "service :("),
    ("ich habe eine Rechnung", "ich habe keine Rechnung"),
    ("debo sesenta", "debo setenta"),
    ("заказ пришёл", "заказ не пришёл"),
    ("kargo geliyor", "kargo gelmiyor"),
    ("请取消订单", "请不要取消订单"),
    ("注文を取り消します", "注文を取り消しません"),
    ("주문을 취소합니다", "주문을 취소안합니다"),
    ("ยกเลิกคำสั่งซื้อ", "ไม่ยกเลิกคำสั่งซื้อ"),
]
SAME = [
    ("to be or not to be", "To be, or NOT to be?"),
    ("my e-mail doesn't work", "my  email\ndoesn t work"),
    ("10 kg", "10kg"),
    ("👍", "👍"),
    ("?!", " ?! "),
    ("Straße", "STRASSE"),
    ("caf\u00e9", "cafe\u0301"),
    ("请取消订单。", "请 取消 订单!"),
]
NEARLY_SAME = [
    ("I did receive it", "I did recieve it"),
    ("the delivery was late", "teh delivry was late"),
    ("a separate parcel", "a seperate parcel"),
    ("Hi, send the parcel", "Hello, just send a parcel"),
    ("die Rechnung fehlt", "die Rechnugn fehlt, danke"),
    ("верните деньги", "пожалуйста верните денги"),
    ("取消我的订单", "请取消我的订单吧"),
]


@pytest.mark.parametrize("n_forms", [0, 2, 50])
def test_what_the_author_changed_counts_however_much_is_shared(n_forms):
    form = FORM * n_forms
    assert pairs([f"{form}{text} {form}" for both in DISTINCT for text in both]) == {}


@pytest.mark.parametrize("texts", SAME)
def test_case_spacing_and_punctuation_count_for_nothing(texts):
    assert pairs(texts, 1) == pairs(texts, 0.5) == {(0, 1): 1}


@pytest.mark.parametrize("texts", NEARLY_SAME)
def test_a_long_text_with_typos_or_other_fillers_is_a_copy(texts):
    assert 0.95 <= pairs([f"{FORM * 2}{text} {FORM * 2}" for text in texts])[0, 1] < 1


def test_blank_texts_and_other_punctuation_are_not_copies():
    assert pairs(["", "", None, " ", " ", "!!!", "???"], 0.1) == pairs([""]) == {}


def test_a_similarity_that_is_just_the_threshold_is_reported_as_reaching_it():
    text = " ".join(map(str, range(19)))
    assert pairs([text, f"{text} thanks"])[0, 1] >= 0.95


def plain_similarity(one, other):
    """The documented measure, on the words that the next test uses."""

    def added(word):
        return 1, int(word not in ("the", "just"))

    def replaced(*both):
        is_minor = set(both) in ({"the", "just"}, {"parcel", "pacrel"}, {"parcel", "parcl"})
        return (0, 0) if both[0] == both[1] else (1, int(not is_minor))

    @cache
    def cost(row, column):
        steps = [(cost(row - 1, column), added(one[row - 1]))] if row else []
        if column:
            steps.append((cost(row, column - 1), added(other[column - 1])))
        if row and column:
            steps.append((cost(row - 1, column - 1), replaced(one[row - 1], other[column - 1])))
        return min(((a + c, b + d) for (a, b), (c, d) in steps), default=(0, 0))

    n_edits, n_changes = cost(len(one), len(other))
    return (1 - n_edits / max(len(one), len(other))) / (1 + n_changes) ** 0.1


def test_pairs_and_groups_are_those_of_comparing_every_two(monkeypatch):
    monkeypatch.setattr(search, "BATCH_PAIRS", 7)
    rng = np.random.default_rng(0)
    words = ["the", "just", "parcel", "pacrel", "parcl", "not", "7", "b", "late", "box"]
    texts = [rng.choice(words, length).tolist() for length in (1, 2, 4, 9, 22, 25)]
    for _ in range(70):
        text = list(texts[rng.integers(len(texts))])
        at = rng.integers(len(text))
        text[at : at + rng.integers(2)] = rng.choice(words[: rng.choice([2, 10])], rng.integers(2))
        texts.append(text or ["box"])
    scores = {
        (one, other): plain_similarity(texts[one], texts[other])
        for one, other in combinations(range(len(texts)), 2)
    }
    texts = [" ".join(text) for text in texts]
    for threshold in (0.951, 0.934, 0.901, 0.801, 0.601, 0.301):
        expected = {pair: score for pair, score in scores.items() if score >= threshold}
        assert pairs(texts, threshold) == pytest.approx(expected)
        kept = {}
        for text in range(len(texts)):
            keeper = next((one for one in kept if (one, text) in expected), text)
            kept.setdefault(keeper, []).append(text)
        assert groups(texts, threshold) == {one: rest for one, (_, *rest) in kept.items() if rest}


def test_thousands_of_reports_on_one_form_stay_and_their_copies_go():
    answers = product(["yes", "no"], repeat=11)
    reports = ["".join(f"{FORM}{answer} " for answer in some) for some in answers]
    batches = [as_arrow(reports), as_arrow([reports[5].upper()] * 3000)]
    found = copies.text_duplicates(batches, 0.95)
    assert found.kept.tolist() == [5] * 3000
    assert found.dropped.min() == len(reports)


def test_too_many_pairs_and_a_bad_threshold_are_refused(monkeypatch):
    monkeypatch.setattr(copies, "MAX_PAIRS", 44)
    with pytest.raises(LimitExceededError, match="groups instead"):
        pairs(["again"] * 10)
    with pytest.raises(InvalidOptionError, match="threshold"):
        groups(["again"], 95)
