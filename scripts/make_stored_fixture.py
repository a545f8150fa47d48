"""Write the stored data that tests/operations/test_stored.py opens, and the replies that it gives.

    python -m scripts.make_stored_fixture [-export]

A backup holds Redis's values and the data directory's files byte for byte. Once a format is
released its fixtures stay, and a new format version gets its own beside them.
"""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import orjson
from bench.service import SPHERULE, Service, wait_until

from spherule.service.storage.disk import FORMAT_VERSION

FOLDER = Path(__file__).parents[1] / "tests" / "operations" / "stored"
SUBJECTS = ["card payment declined bank", "parcel delivery late courier", "login password reset"]
N_DOCUMENTS = 1050  # Enough for an index.
EXPORT = """ticket_id,created,due,area,message
T-1,2024-01-30 10:00:00,13/02/2024,0150,My parcel has not come for three weeks
T-2,2024-01-31 10:00:00,01/03/2024,5003,The parcel came late and was damaged
T-3,2024-02-01 10:00:00,,5003,My card was declined at the till
"""


def corpora():
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(SUBJECTS[n % 3].split(), 4)) for n in range(N_DOCUMENTS)]
    yield [
        {"id": f"ticket-{n}", "text": text, "weight": 1 + n % 2, "metadata": {"day": n % 7}}
        for n, text in enumerate(texts)
    ]
    yield [{"vector": row} for row in rng.normal(size=(N_DOCUMENTS, 8)).round(2).tolist()]
    yield [{"sparse": {"indices": [n % 3, 3 + n % 11], "values": [9, 1 + n]}} for n in range(12)]


def fill(service, documents):
    """Give a corpus one of everything that is stored, and list the requests that read those."""
    corpus = service.post("/v1/corpora", documents=documents[:-3])["id"]
    model, path = service.fit(corpus=corpus, n_clusters=3), f"/v1/corpora/{corpus}"
    wait_until(lambda: service.get(model)["index"] == "ready")
    update = service.wait(service.post(f"{model}/updates", documents=documents[-3:-1]))
    [last] = service.post(f"{path}/documents", documents=documents[-1:])["ids"]
    first = service.get(f"{model}/assignments", limit=1)["items"][0]["id"]
    service.post(f"{path}/delete", ids=[first])
    change = {"documents": [{"id": last, "metadata": {"day": 9}}]}
    service.http.patch(f"{path}/documents", json=change).raise_for_status()
    service.http.patch(f"{model}/clusters/0", json={"label": "renamed"}).raise_for_status()
    alias = f"live-{service.get(path)['kind']}"
    service.http.put(f"/v1/aliases/{alias}", json={"model": update["model"]}).raise_for_status()
    duplicates = f"{model}/duplicates?threshold=0.999&limit=2"
    wait_until(lambda: service.http.get(duplicates).status_code == 200)
    query = {
        key: value for key, value in documents[4].items() if key in ("text", "vector", "sparse")
    }
    reads = [path, f"{path}/documents/{last}", f"/v1/jobs/{update['id']}", duplicates]
    reads += [f"/v1/models/{alias}", f"{model}/centroids", f"{model}/assignments?limit=20"]
    return [
        *({"method": "GET", "url": url} for url in (*reads, f"{model}/clusters")),
        {"method": "POST", "url": f"{model}/assign", "json": {"documents": [query]}},
        {"method": "POST", "url": f"{model}/search", "json": {"queries": [query], "top_k": 1}},
    ]


def fill_with_documents(service):
    return [request for documents in corpora() for request in fill(service, documents)]


def fill_with_export(service):
    corpus = service.upload(EXPORT, "text/csv", name="export")["id"]
    model = service.fit(corpus=corpus, n_clusters=2)
    service.http.put("/v1/aliases/export", json={"model": model.rpartition("/")[2]})
    return [{"method": "GET", "url": f"{model}/assignments?include=text"}]


FILLERS = {"": fill_with_documents, "-export": fill_with_export}


def write_fixture(name, fill_service):
    with tempfile.TemporaryDirectory() as folder, Service(folder) as service:
        requests = fill_service(service)
        exchanges = [
            {"request": request, "reply": service.http.request(**request).raise_for_status().json()}
            for request in requests
        ]
        backup = Path(folder, "backup.zip")
        command = [*SPHERULE, "backup", backup, "--data-dir", service.data_dir]
        subprocess.run(command, env=service.environment, check=True)
        target = FOLDER / f"version-{FORMAT_VERSION}{name}.zip"
        with (
            zipfile.ZipFile(backup) as plain,
            zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as packed,
        ):
            for name in plain.namelist():
                packed.writestr(name, plain.read(name))
            packed.writestr("exchanges.json", orjson.dumps(exchanges))
    print(f"Wrote {target}, {target.stat().st_size:,} bytes.")


if __name__ == "__main__":
    for name in sys.argv[1:] or [""]:
        write_fixture(name, FILLERS[name])
