import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spherule.errors import InputError, InvalidOptionError, UnreadableFileError
from spherule.formats import from_objects, parse_json


def lines(*records):
    return "\n".join(map(json.dumps, records))


def test_a_document_keeps_each_of_its_parts():
    documents = from_objects(
        [
            {"id": 9007199254740993, "text": "one", "vector": [1, 2.5], "weight": 2},
            {"vector": [0, 0], "metadata": {"id": 7, "tags": ["a"], "place": {"x": 1}}},
        ]
    )
    assert documents.kind == "dense"
    assert documents.ids.to_pylist() == ["9007199254740993", None]
    assert documents.texts.to_pylist() == ["one", ""]
    assert documents.vectors.tolist() == [[1, 2.5], [0, 0]]
    assert documents.weights.tolist() == [2, 1]
    assert documents.metadata.to_pylist()[1] == {"id": 7, "tags": ["a"], "place": '{"x":1}'}
    [warning] = documents.warnings
    assert "zero vector" in warning
    assert "row 1" in warning


def test_sparse_entries_are_sorted_and_summed():
    rows = from_objects([{"sparse": {"indices": [3, 1, 3], "values": [1, 2, 4]}}]).vectors
    assert (rows.indices.tolist(), rows.data.tolist()) == ([1, 3], [2, 5])


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        *(
            ("[1, 0]", bad)
            for bad in (
                "[NaN, 1]",
                '["NaN", 1]',
                "[Infinity, 1]",
                "[1e39, 1]",
                "[1e999, 1]",
                "[1]",
                "[]",
                "[null, 1]",
                "[[1], [2]]",
                '"text"',
                "7",
                "null",
                '{"sparse": {}}',
            )
        ),
        *(
            ('{"sparse": {"indices": [0], "values": [1]}}', f'{{"sparse": {bad}}}')
            for bad in (
                '{"indices": [-1], "values": [1]}',
                '{"indices": [1.5], "values": [1]}',
                '{"indices": [4294967296], "values": [1]}',
                '{"indices": [0, 1], "values": [1]}',
                '{"indices": [0, 0], "values": [3e38, 3e38]}',
                "[1]",
            )
        ),
        *(
            ('"fine"', f'{{"text": "fine", {bad}}}')
            for bad in (
                '"id": 1.5',
                '"id": true',
                '"id": 123456789012345678901234',
                '"metadata": 3',
                r'"note": "\ud800"',
            )
        ),
        ('"fine"', r'"\ud800"'),
        ('"fine"', '{"text": 7}'),
    ],
)
def test_a_bad_document_is_refused_by_row(good, bad, read):
    content = f"[{good}, {good}, {bad}]"
    with pytest.raises(InputError, match="row 2"):
        from_objects(parse_json(content.encode()))
    with pytest.raises(InputError, match=r"row 2 \(line 4\)"):
        read(f"{good}\n\n{good}\n{bad}", "a.jsonl")


@pytest.mark.parametrize("weight", ["-1", "NaN", '"2"'])
def test_a_bad_weight_is_refused_by_row(weight, read):
    items = f'[{{"text": "a", "weight": 1}}, "b", {{"text": "c", "weight": {weight}}}]'
    with pytest.raises(InputError, match="row 2"):
        read(f'{{"documents": {items}}}')
    with pytest.raises(InputError, match="row 2"):
        read(items, weight_field="weight")


@settings(deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    texts=st.lists(st.text('a"\\,[]{}\né', max_size=9), min_size=1, max_size=20),
    indent=st.sampled_from([None, 1]),
    wrapped=st.booleans(),
)
def test_a_list_is_cut_only_between_documents(read, small_batches, texts, indent, wrapped):
    records = [{"text": text, "tags": [text, "x"]} for text in texts]
    content = json.dumps({"documents": records} if wrapped else records, indent=indent)
    assert read(content, "a.json").texts == texts


def test_json_and_json_lines_are_read_under_each_others_names(read):
    assert read('[\n{"text": "a"},\n"b"\n]', "a.jsonl").texts == ["a", "b"]
    assert read('{"text": "a"}\n"b"', "a.json").texts == ["a", "b"]


def test_faults_in_later_batches_are_placed_in_the_whole_file(read, small_batches):
    with pytest.raises(InputError, match=r"row 30 .* 3 numbers"):
        read(json.dumps([[1, 2]] * 30 + [[1, 2, 3]]), "a.json")
    with pytest.raises(UnreadableFileError, match="line 32"):
        read("[\n" + '"some text",\n' * 30 + "oops]", "a.json")
    with pytest.raises(InputError, match="Row 0 has no 'vector'"):
        read(lines(*[{"text": "a b"}] * 9, {"text": "a b", "vector": [1]}), "a.jsonl")


def test_fields_that_first_appear_late_are_kept(read, small_batches):
    items = [{"text": "a b"}] * 19 + [{"id": "z", "text": "c", "weight": 3, "n": 1}]
    assert read(lines(*items)).metadata[-1] == {"weight": 3, "n": 1}
    found = read(json.dumps({"documents": items}))
    assert found.n_batches > 1
    assert (found.ids[-1], found.weights[-1], found.metadata[-1]) == ("z", 3, {"n": 1})


@pytest.mark.parametrize("content", ['["a"] x', '["a",', '{"a": 1}', "[]", ""])
def test_json_that_is_no_list_of_documents_is_refused(content, read):
    with pytest.raises(UnreadableFileError):
        read(content, "a.json")


def test_evident_columns_are_found_and_the_rest_is_metadata(read):
    record = {"Body": "The printer is on fire", "team": "it", "emb": [0.5] * 8, "at": [1, 2]}
    found = read(lines(record, record))
    assert (found.texts[0], found.vectors[0]) == (record["Body"], record["emb"])
    assert found.metadata[0] == {"team": "it", "at": [1, 2]}
    assert read(lines(record, record), metadata_fields="team").metadata[0] == {"team": "it"}


def test_columns_in_doubt_are_listed_with_the_option_to_set(read):
    content = lines(*[{"question": "Where is it?", "answer": "Over there"}] * 2)
    with pytest.raises(InvalidOptionError, match=r"'question'.*line 1.*'answer'.*text_field"):
        read(content)
    assert read(content, text_field=["question", "answer"]).texts[0] == "Where is it?\nOver there"
    for option in ("id_field", "vector_field", "metadata_fields"):
        with pytest.raises(InvalidOptionError, match=f"{option} names 'typo'"):
            read(content, text_field="answer", **{option: "typo"})
