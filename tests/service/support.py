import io

import numpy as np
from bench.service import wait_until

NPY = "application/x-npy"
TICKETS = [
    {"id": "card-1", "text": "the card payment was declined", "metadata": {"hour": 9}},
    {"id": "card-2", "text": "my card payment failed again", "metadata": {"hour": 10}},
    {"id": "card-3", "text": "payment by card was refused"},
    {"id": "parcel-1", "text": "the parcel delivery is late", "metadata": {"city": "Oslo"}},
    {"id": "parcel-2", "text": "my parcel delivery never came"},
    {"id": "parcel-3", "text": "late delivery of a parcel"},
]


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def random_rows(n_rows, n_columns, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, n_columns)).astype(np.float32)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def corpus_of(service, model):
    return f"/v1/corpora/{service.get(model)['corpus']}"


def found_ids(service, model, query, **options):
    [hits] = service.post(f"{model}/search", queries=[query], **options)["results"]
    return [hit["id"] for hit in hits]


def settled(service, model):
    """Wait for a model's index, and give the model."""
    return wait_until(lambda: (found := service.get(model))["index"] == "ready" and found)


def mixture(groups, size, seed=0):
    """`size` rows around each of some axes, one group after another."""
    centres = np.eye(16, dtype=np.float32)[np.repeat(groups, size)]
    return centres + 0.08 * random_rows(len(centres), 16, seed)


def computed(service, path, **query):
    """Every item of a list that may first reply with a job."""
    if (response := service.http.get(path, params=query)).status_code == 202:
        assert service.wait(response.json())["status"] == "succeeded"
    return list(service.items(path, **query))


def clusters_of(service, model):
    return np.array([item["cluster"] for item in service.items(f"{model}/assignments")])


def sparse_documents(rows):
    return [
        {"sparse": {"indices": np.flatnonzero(row).tolist(), "values": row[row != 0].tolist()}}
        for row in rows
    ]


def assert_problem(response, status, code, mentioning=""):
    problem = response.json()
    assert response.headers["content-type"] == "application/problem+json"
    assert (response.status_code, problem["status"], problem["code"]) == (status, status, code)
    assert mentioning.lower() in problem["detail"].lower()
