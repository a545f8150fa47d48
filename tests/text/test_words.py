from collections import Counter

import pyarrow as pa
import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from spherule.errors import InvalidDocumentError
from spherule.text import words
from spherule.text.words import as_arrow, count_words


def counted(texts):
    counts, spellings = count_words(as_arrow(texts))
    return [
        {spellings[n]: count for n, count in enumerate(row) if count} for row in counts.toarray()
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Größe, naïve—café's", "Größe naïve café"),
        ("cafe\u0301 Tu\u0308r", "cafe\u0301 Tu\u0308r"),
        ("हिन्दी भाषा", "हिन्दी भाषा"),
        ("தமிழ் மொழி", "தமிழ் மொழி"),
        ("مَرْحَبًا بالعالم", "مَرْحَبًا بالعالم"),
        ("می\u200cخواهم", "می\u200cخواهم"),  # noqa: RUF001
        ("안녕하세요 세계", "안녕하세요 세계"),
        ("打印机。坏", "打 印 打印 机 印机 坏"),
        ("新型iPhoneとコンピューター", "新 型 新型 iPhone コンピューター"),
        ("ข้าวดี", "ข้า าว วดี"),
        ("x " + "z" * 500 + " 😀 B12", "B12"),
    ],
)
def test_words_of_each_script(text, expected):
    assert counted([text]) == [Counter(expected.split())]


@settings(deadline=None, derandomize=True)
@given(st.lists(st.text("abÉжह\u093f9 _-\n😀\U00010400", max_size=20), min_size=1, max_size=12))
def test_spaced_scripts_split_as_a_regular_expression_does_across_blocks(texts):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(words, "BLOCK_BYTES", 30)
        found = counted(pa.array(["sliced off", *texts])[1:])
    runs = (regex.findall(r"[\p{L}\d][\p{L}\d\p{M}]*", text) for text in texts)
    assert found == [Counter(word for word in run if len(word.encode()) > 1) for run in runs]


def test_missing_texts_are_empty():
    assert counted([None, float("nan"), "word"]) == [{}, {}, {"word": 1}]


@pytest.mark.parametrize("texts", ["one text", ["text", 7], ["\ud800"]])
def test_what_is_not_a_list_of_texts_is_refused(texts):
    with pytest.raises(InvalidDocumentError):
        as_arrow(texts)
