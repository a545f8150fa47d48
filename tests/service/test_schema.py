"""A corpus reads every later file, filter and export by the schema that its first file gave it."""

import csv
import datetime as dt
import io

import pandas as pd
import pytest
from tests.service.support import assert_problem

from spherule import Client
from spherule.errors import InvalidDocumentError

HEADER = "Ticket #,Created at,Subject,Body,Area,Paid,Later\n"
EXPORT = HEADER + (
    "T-9,13/01/2024 10:00,Parcel is late,My parcel has not come for three weeks,0150,12.5,\n"
    'T-3,31/01/2024 10:00,,"The parcel, late again\nand damaged",5003,7,\n'
    "T-5,01/02/2024 00:00,Card declined,My card was declined at the till,5003,#DIV/0!,\n"
    "T-1,N/A,Card blocked,,7010,2,\n"
)


def send(service, content, path="/v1/corpora", **options):
    return service.http.post(path, files={"file": ("t.csv", content)}, params=options)


def created(service, content=EXPORT, **options):
    return f"/v1/corpora/{send(service, content, **options).raise_for_status().json()['id']}"


def fitted(service, corpus):
    return service.fit(corpus=corpus.rpartition("/")[2], n_clusters=2)


def download(service, model, media_type="text/csv", include="columns"):
    query, headers = {"include": include}, {"Accept": media_type}
    return service.http.get(f"{model}/assignments", params=query, headers=headers).content


def test_a_corpus_says_what_it_made_of_an_export_and_takes_it_again(service):
    corpus = service.get(path := created(service))
    columns = {"text": ["Subject", "Body"], "id": "Ticket #", "vector": None, "weight": None}
    fields = {"Created at": "timestamp", "Area": "string", "Paid": "double", "Later": "null"}
    assert (corpus["columns"], corpus["fields"]) == (columns, fields)
    document = service.get(f"{path}/documents/T-5")
    assert document["metadata"] == {"Created at": "2024-02-01T00:00:00", "Area": "5003"}
    added = send(service, EXPORT, f"{path}/documents").json()
    assert (added["n_added"], added["n_replaced"]) == (0, 4)


def test_a_later_file_is_read_as_the_first_was(service):
    path = created(service)
    later = "paid;TICKET #;area;body;subject;created at;later\n3,5;77;5003;12;Hi;02/03/2024;yes\n"
    assert send(service, later, f"{path}/documents").json()["ids"] == ["77"]
    metadata = {"Created at": "2024-03-02", "Area": "5003", "Paid": 3.5, "Later": "yes"}
    assert service.get(f"{path}/documents/77") == {
        "id": "77",
        "text": "Hi\n12",
        "metadata": metadata,
    }
    assert service.post(f"{path}/documents", documents=["as the API has it"])["n_added"] == 1


def test_a_later_file_with_types_of_its_own_takes_the_corpuss(service):
    path = created(service, "ticket_id,text,area,paid\n1,late parcel,0150,12.5\n")
    frame = pd.DataFrame({"ticket_id": [2], "text": ["lost card"], "area": [5003.0], "paid": ["7"]})
    lines = frame.to_json(orient="records", lines=True)
    for name, content in {"t.jsonl": lines, "t.parquet": frame.to_parquet()}.items():
        service.http.post(f"{path}/documents", files={"file": (name, content)}).raise_for_status()
        assert service.get(f"{path}/documents/2")["metadata"] == {"area": "5003", "paid": 7}
    files = {"file": ("t.jsonl", lines.replace('"7"', '"soon"'))}
    response = service.http.post(f"{path}/documents", files=files)
    assert_problem(response, 422, "invalid_document", "(line 1) has 'soon' in 'paid'")


def test_a_requests_documents_may_name_their_id_and_vector_as_a_file_does(service):
    path = created(service, "ticket_id,text\n1,late parcel\n")
    added = service.post(
        f"{path}/documents", documents=[{"id": None, "ticket_id": 1, "text": "lost"}]
    )
    assert (added["n_added"], added["n_replaced"]) == (0, 1)
    documents = [{"doc_id": "a", "text": "late", "embedding": [1, 2], "metadata": {"uuid": "b"}}]
    corpus = service.post("/v1/corpora", documents=documents)
    assert (corpus["kind"], corpus["columns"]["id"]) == ("dense", "doc_id")


def test_options_hold_for_later_files(service):
    first = "code,q,a,votes,team,email\nx,Where?,Here,2,it,someone@example.com\n"
    options = {"id_field": "code", "text_field": "q,a", "weight_field": "votes"}
    path = created(service, first, metadata_fields="team", **options)
    send(service, first.replace("\nx", "\ny"), f"{path}/documents").raise_for_status()
    document = {"id": "y", "text": "Where?\nHere", "weight": 2, "metadata": {"team": "it"}}
    assert service.get(f"{path}/documents/y") == document


@pytest.mark.parametrize(
    ("later", "mentioning"),
    [
        ("Subject,Body\nHi,there\n", "id from 'Ticket #'"),
        ("Ticket #,Subject,Notes\nT-2,Hi,there you are\n", "text from 'Body'"),
        (HEADER + "T-2,,a,b,,1,\nT-4,,a,b,,about 5,\n", "(line 3) has 'about 5' in 'Paid'"),
        (HEADER + "T-2,,a,b,,,\nT-4,soon,a,b,,,\n", "(line 3) has 'soon' in 'Created at'"),
        (HEADER + "T-2,01/31/2024,a,b,,,\n", "day first"),
        (HEADER + "T-2,,a,b,,,\nT-2,,a,c,,,\n", "row 0 (line 2) and row 1 (line 3)"),
    ],
)
def test_a_file_that_does_not_suit_the_schema_is_refused_by_name(service, later, mentioning):
    path = created(service)
    assert_problem(send(service, later, f"{path}/documents"), 422, "invalid_document", mentioning)
    assert service.get(path)["revision"] == 1


def test_a_files_ids_do_not_replace_documents_that_the_corpus_numbered(service):
    path, later = created(service, "text\nlate parcel\nlost card\n"), "id,text\n1,new ticket\n"
    assert_problem(send(service, later, f"{path}/documents"), 422, "invalid_document", "id_field")
    assert send(service, later, f"{path}/documents", id_field="id").json()["n_replaced"] == 1


def deleted_by(service, times, condition):
    rows = "".join(f"{row},some text,{time}\n" for row, time in zip("abcd", times, strict=False))
    path = created(service, f"id,text,at\n{rows}")
    response = service.http.post(f"{path}/delete", json={"filter": {"at": condition}})
    if response.is_error:
        assert service.get(path)["revision"] == 1
        return response.json()["detail"]
    ids = "abcd"[: len(times)]
    return [id_ for id_ in ids if service.http.get(f"{path}/documents/{id_}").is_error]


NAIVE = ["2024-01-30 10:00:00", "2024-01-31 10:00:00", "2024-02-01 10:00:00", ""]
ZONED = ["2024-01-30T23:30:00-05:00", "2024-01-31T00:30:00+01:00", "2024-01-31T12:00:00Z"]
DAYS = ["30.01.2024", "31.01.2024", "01.02.2024"]


@pytest.mark.parametrize(
    ("times", "condition", "ids"),
    [
        (NAIVE, {"lt": "2024-01-31T00:00:00"}, "a"),
        (NAIVE, {"gte": "2024-01-31", "lt": "2024-02"}, "b"),
        (NAIVE, {"gt": "2024-01-31T10:00"}, "c"),
        (NAIVE, {"in": ["2024-02-01T11:00:00+01:00", None]}, "cd"),
        (NAIVE, {"not_in": ["2024-01-31T10:00:00"]}, "acd"),
        (ZONED, {"lt": "2024-01-31T00:00:00Z"}, "b"),
        (ZONED, {"gte": "2024-01-20"}, "abc"),
        (["2024/01/30 9:30:00 PM EST", "NaT"], {"gte": "2024-01-31T02:30:00Z"}, "a"),
        (DAYS, {"lte": "2024-01-31"}, "ab"),
        (DAYS, "2024-02-01", "c"),
        (["01/02/2024", "01/13/2024"], {"lt": "2024-01-05"}, "a"),
    ],
)
def test_times_compare_as_instants(service, times, condition, ids):
    assert deleted_by(service, times, condition) == list(ids)


@pytest.mark.parametrize(
    ("times", "condition", "mentioning"),
    [
        (NAIVE, {"lte": "2024-01-31"}, "ambiguous"),
        (NAIVE, {"lt": "01/02/2024"}, "ambiguous"),
        (NAIVE, {"lt": "yesterday"}, "holds times"),
        (NAIVE, {"lt": "٢٠٢٤"}, "holds times"),
        (NAIVE, {"lt": 2024}, "holds timestamp"),
        (["24-01-13", "24-02-14"], {"lt": "2024-01-14"}, "cannot be compared"),
        (ZONED, {"lt": "2024-01-31"}, "ambiguous"),
        (["01/02/2024", "03/04/2024"], {"lt": "2024-03-01"}, "ambiguous"),
        (["100", "2", "tbd"], {"lt": "5"}, "cannot be compared"),
    ],
)
def test_a_bound_that_reads_two_ways_deletes_nothing(service, times, condition, mentioning):
    assert mentioning in deleted_by(service, times, condition)


def test_amounts_that_stay_text_are_named(service):
    content = "text,paid,area\na b,12.5,0150\nc d,(45.10),5003\ne f,7,7010\n"
    [warning] = service.get(created(service, content))["warnings"]
    assert "'paid' is text, not numbers. It holds '(45.10)'" in warning


def test_a_later_file_settles_ambiguous_dates(service):
    corpus = service.get(path := created(service, "id,text,at\na,some text,01/02/2024\n"))
    assert (corpus["fields"]["at"], "ambiguous" in corpus["warnings"][0]) == ("string", True)
    send(service, "id,text,at\nb,more text,13/02/2024\n", f"{path}/documents").raise_for_status()
    assert service.get(path)["fields"]["at"] == "timestamp"
    assert service.get(f"{path}/documents/a")["metadata"] == {"at": "2024-02-01"}


def test_an_export_is_the_input_with_its_clusters(service):
    content = EXPORT + ",02/02/2024,No number,This one has no ticket number,0150,1,\n"
    model = fitted(service, path := created(service, content))
    change = {"documents": [{"id": "T-9", "metadata": {"Paid": 12.5}}]}
    service.http.patch(f"{path}/documents", json=change).raise_for_status()
    rows = list(csv.reader(io.StringIO(download(service, model).decode())))
    assert rows[0][-3:] == ["cluster", "label", "similarity"]
    assert [row[:-3] for row in rows] == list(
        csv.reader(io.StringIO(content.replace("#DIV/0!", "")))
    )
    table = pd.read_parquet(io.BytesIO(download(service, model, "application/vnd.apache.parquet")))
    assert table["Created at"][2] == dt.datetime(2024, 2, 1)
    [item] = service.get(f"{model}/assignments", include="columns", limit=1)["items"]
    assert (item["id"], item["columns"]["Subject"]) == ("T-9", "Parcel is late")


def test_an_export_opens_in_the_spreadsheet_that_saved_its_input(service):
    rows = ["id;Betrag;Text", "+447700900123;-12,5;Gebühr zu hoch", "+447700900124;7;=Päckchen"]
    model = fitted(service, created(service, "\n".join(rows).encode("utf-8-sig")))
    content = download(service, model).decode()
    assert content.startswith("\ufeff")
    found = [";".join(row[:3]) for row in csv.reader(content[1:].splitlines(), delimiter=";")]
    assert found == [row.replace("=", "'=") for row in rows]


def test_a_client_asks_about_a_file_by_the_corpuss_columns(service, tmp_path):
    frame = pd.DataFrame(
        {"ticket_id": [7, 3], "asked": ["late parcel", "lost card"], "told": ["card", "parcel"]}
    )
    model = Client(service.url).cluster(frame, 2, text_field="asked")
    frame.assign(told=frame["told"] + " and many more words than that").to_csv(tmp_path / "t.csv")
    assert model.assign(tmp_path / "t.csv") == model.assign(list(frame["asked"]))
    assert [hits[0]["id"] for hits in model.search(frame, 1)] == ["7", "3"]
    with pytest.raises(InvalidDocumentError, match="'asked'"):
        model.assign(frame.drop(columns="asked"))
    successor = model.update(frame.assign(ticket_id=[7, 8]))
    successor.export(tmp_path / "out.parquet")
    assert list(pd.read_parquet(tmp_path / "out.parquet")["ticket_id"]) == [3, 7, 8]
