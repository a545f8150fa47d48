"""`spherule cluster`. Each test of the fixture `cluster` runs in this process and in a service."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

from spherule.cli.options import flag
from spherule.options import ModelOptions

TICKETS = Path(__file__).parents[2] / "examples/tickets.csv"
FRAME = pd.read_csv(TICKETS)
ROWS = np.kron(np.eye(2), np.ones((3, 4))) + np.arange(6)[:, None] / 100


def read_csv(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_service_gives_the_same_results(spherule, service):
    here = spherule("cluster", TICKETS, "--json", "--output", "here.csv")
    served = spherule("cluster", TICKETS, "--json", "--output", "served.csv", "--url", service.url)
    here, served = json.loads(here.out), json.loads(served.out)
    assert here.keys() == served.keys()
    assert (here["clusters"], here["options"]) == (served["clusters"], served["options"])
    assert read_csv("here.csv") == read_csv("served.csv")


def test_the_output_is_the_input_with_its_clusters(cluster):
    table = FRAME.rename(columns={"id": "key", "channel": "label"}).assign(subject="=1+1")
    table.loc[5, "message"] = ""
    pd.concat([table, table[:1]]).to_csv("in.csv", index=False)
    fields = ["--id-field", "key", "--text-field", "subject", "--text-field", "message"]
    result = cluster("in.csv", "-k", 3, *fields, "--json", "--output", "out.csv")
    labels = {str(one["cluster"]): one["label"] for one in json.loads(result.out)["clusters"]}
    rows = read_csv("out.csv")
    assert ",".join(rows[0]) == "key,metadata.label,message,subject,cluster,label,similarity"
    assert [row["key"] for row in rows] == list(table["key"])
    assert [row["message"] for row in rows] == list(table["message"])
    assert [row["label"] for row in rows] == [labels.get(row["cluster"], "") for row in rows]
    assert [row["key"] for row in rows if not row["cluster"]] == ["T106"]
    assert rows[0]["subject"] == "'=1+1"


def test_dedup_and_sample_choose_the_rows(cluster):
    pd.concat([FRAME, FRAME[:4]]).drop(columns="id").to_csv("in.csv", index=False)
    cluster("in.csv", "-k", 3, "--dedup", 0.95, "--output", "kept.parquet")
    assert list(pd.read_parquet("kept.parquet")["id"]) == [str(row) for row in range(24)]
    cluster("in.csv", "-k", 3, "--dedup", 0.95, "--sample", 6, "--output", "some.jsonl")
    assert sorted(pd.read_json("some.jsonl", lines=True)["cluster"]) == [0, 0, 1, 1, 2, 2]


def test_users_text_stays_text_in_the_table_and_the_report(cluster):
    Path("in.txt").write_text("red \x1b[2Japples [bold] </script>\nlate parcels\n")
    result = cluster("in.txt", "-k", 2, "--report", "report.html")
    assert "red [2Japples [bold] </script>" in result.out
    assert "[bold] \\u003c/script>" in Path("report.html").read_text()


def write_folder(path):
    Path(path).mkdir()
    for row, text in enumerate(["red apples"] * 3 + ["late parcels"] * 3):
        Path(path, f"{row}.txt").write_text(text)


WRITERS = {
    "in.npy": lambda path: np.save(path, ROWS),
    "in.npz": lambda path: sparse.save_npz(path, sparse.csr_array(ROWS)),
    "in.mtx": lambda path: io.mmwrite(path, sparse.coo_array(ROWS)),
    "in.fvecs": np.insert(ROWS.astype("f4").view("i4"), 0, 8, axis=1).tofile,
    "in.svm": lambda path: Path(path).write_text("0 1:1\n" * 3 + "1 2:1\n" * 3),
    "in.parquet": pd.DataFrame({"embedding": list(ROWS), "text": "some words"}).to_parquet,
    "in.xlsx": lambda path: pd.DataFrame(ROWS).add_prefix("d").to_excel(path, index=False),
    "in.json.gz": lambda path: pd.Series(ROWS.tolist()).to_json(path, orient="values"),
    "notes": write_folder,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_of_file(cluster, name):
    WRITERS[name](name)
    assert cluster(name, "-k", 2, "--output", "out.csv").status == 0
    assert "".join(row["cluster"] for row in read_csv("out.csv")) in ("000111", "111000")


def test_the_vector_and_the_metadata_can_be_named(cluster):
    pd.DataFrame({"a": list(ROWS), "b": list(ROWS), "c": 1, "d": 2}).to_parquet("in.parquet")
    assert "--vector-field" in cluster("in.parquet").err
    fields = ["--vector-field", "b", "--metadata-fields", "d"]
    cluster("in.parquet", "-k", 2, *fields, "--output", "out.csv")
    assert list(read_csv("out.csv")[0]) == ["id", "d", "cluster", "label", "similarity"]


def test_a_column_whose_type_changes_late_in_the_file(cluster, monkeypatch):
    monkeypatch.setattr("spherule.formats.containers.source.BATCH_ROWS", 12)
    FRAME.assign(code=[*range(23), "A1"]).to_json("in.jsonl", orient="records", lines=True)
    assert cluster("in.jsonl", "-k", 3, "--output", "out.csv").status == 0
    assert [row["code"] for row in read_csv("out.csv")[-2:]] == ["22", "A1"]


def test_every_fit_option_is_a_flag(spherule, cluster):
    assert set(map(flag, ModelOptions.model_fields)) <= set(spherule("cluster", "-h").out.split())
    given = {"n_clusters": 4, "init": "mcmc", "chain_length": 7, "tol": 0.5, "language": "de"}
    flags = [part for name, value in given.items() for part in (flag(name), value)]
    result = cluster(TICKETS, *flags, "--sample-queries", TICKETS, "--json")
    assert given.items() <= json.loads(result.out)["options"].items()


def test_a_refit_inherits_what_is_not_typed(spherule, service):
    command = ["cluster", TICKETS, "--json", "--url", service.url]
    first = json.loads(spherule(*command, "-k", 2).out)
    second = json.loads(spherule(*command, "--from-model", first["id"]).out)
    assert second["changes"] == {"kept": [0, 1], "new": [], "gone": []}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.csv"], "does not exist"),
        (["/dev/null"], "Save it as a file"),
        (["in.csv", "--n-clutsers", 3], "No such option"),
        (["in.csv", "-k", "many"], "--n-clusters='many' is not valid"),
        (["in.csv", "-k", 99], "99"),
        (["in.csv", "--text-field", "id_field"], "--text-field names 'id_field'"),
        (["in.csv", "--dedup", 95], "similarity"),
        (["in.csv", "--output", "out.xls"], ".parquet"),
        (["in.csv", "--output", "absent/out.csv"], "no folder absent"),
        (["in.csv", "--output", "./in.csv"], "is the input"),
    ],
)
def test_an_error_is_one_line_and_writes_nothing(cluster, arguments, words):
    Path("in.csv").write_text(TICKETS.read_text())
    result = cluster(*arguments)
    [line] = result.err.splitlines()
    assert result.status in (1, 2)
    assert words in line
    assert {path.name: path.read_text() for path in Path().iterdir()} == {
        "in.csv": TICKETS.read_text()
    }
