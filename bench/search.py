"""Search speed at recall@10 of 0.95 on one thread, each contender in a process of its own.

SPHERULE_BENCH_DATA=FOLDER python -m bench.search [DATASET ...] [--only NAME ...] [--python PEERS']

A contender is first built and, if it is a peer, swept for its fastest settings on the very queries
that it is then timed on. That is slow, so the results are kept: `--prepare` stops there, and
`--again` repeats it. Build times are CPU times.
"""

import argparse
import bisect
import json
import math
import os
import subprocess
import sys
import time
from functools import partial

import numpy as np
from bench import datasets

DATASETS = ["wordnet", "glove", "million"]
TOP_K, RECALL, N_QUERIES = 10, 0.95, 1000
N_TRAINING_ROWS = 200_000
EFFORTS = sorted({round(2 ** (step / 8)) for step in range(8, 80)})  # Probes, or HNSW's efSearch.


class Spherule:
    variants = ()

    def build(self, rows):
        from spherule import Index

        self.index = Index.build(rows, n_threads=1)

    def save(self, path):
        self.index.save(path, with_rows=False)

    def load(self, path, rows):
        from spherule import Index

        self.index = Index.load(path, rows=rows)

    def searcher(self, recall=RECALL):
        return lambda queries: self.index.search(queries, TOP_K, recall=recall, n_threads=1)[1]


class Faiss:
    def __init__(self, recipe, *, cells=1, variants=(None,)):
        self.recipe, self.cells, self.variants = recipe, cells, variants

    def build(self, rows):
        import faiss

        n_cells, n_columns = self.cells * usual_cells(rows), rows.shape[1]
        recipe = self.recipe.format(cells=n_cells, whole=n_columns, half=n_columns // 2)
        self.index = faiss.index_factory(n_columns, recipe, faiss.METRIC_INNER_PRODUCT)
        self.index.train(training_rows(rows))
        self.index.add(rows)

    def save(self, path):
        import faiss

        faiss.write_index(self.index, str(path))

    def load(self, path, _rows):
        import faiss

        self.index = faiss.read_index(str(path))

    def searcher(self, effort, refinement):
        import faiss

        setting = f"efSearch={effort}" if "HNSW" in self.recipe else f"nprobe={effort}"
        setting += f",k_factor_rf={refinement}" if refinement else ""
        faiss.ParameterSpace().set_index_parameters(self.index, setting)
        return lambda queries: self.index.search(queries, TOP_K)[1]


class Scann:
    variants = (15, 20, 30, 50, 100, 200, 400, 800)  # Rows to rescore.

    def __init__(self, *, soar, columns_per_code=2):
        self.columns_per_code = columns_per_code
        self.soar = {"soar_lambda": 1.5, "overretrieve_factor": 2.0} if soar else {}

    def build(self, rows):
        import scann

        tree = {"training_sample_size": N_TRAINING_ROWS, "quantize_centroids": True, **self.soar}
        builder = scann.scann_ops_pybind.builder(rows, TOP_K, "dot_product")
        builder = builder.tree(usual_cells(rows), 32, **tree).set_n_training_threads(1)
        builder = builder.score_ah(self.columns_per_code, anisotropic_quantization_threshold=0.2)
        self.index = builder.reorder(50).build()

    def save(self, path):
        path.mkdir(exist_ok=True)
        self.index.serialize(str(path))

    def load(self, path, _rows):
        import scann

        self.index = scann.scann_ops_pybind.load_searcher(str(path))

    def searcher(self, effort, n_rescored):
        one, many, setting = self.index.search, self.index.search_batched, (n_rescored, effort)
        return lambda queries: (
            one(queries[0], TOP_K, *setting)
            if len(queries) == 1
            else many(queries, TOP_K, *setting)
        )[0]


class Rabitq:
    variants = (False, True)  # high_accuracy

    def __init__(self, n_bits):
        self.n_bits = n_bits

    @staticmethod
    def widen(rows):
        """It takes no fewer than 64 columns. Padding the queries is not timed."""
        return np.pad(rows, ((0, 0), (0, 64 - rows.shape[1]))) if rows.shape[1] < 64 else rows

    def build(self, rows):
        from rabitqlib import IvfIndex

        rows = self.widen(rows)
        self.index = IvfIndex(rows.shape[1], usual_cells(rows), nbits=self.n_bits, metric="ip")
        self.index.train(training_rows(rows))
        self.index.add(rows)

    def save(self, path):
        self.index.save(path)

    def load(self, path, _rows):
        from rabitqlib import IvfIndex

        self.index = IvfIndex.load(path)

    def searcher(self, effort, precise):
        return lambda queries: self.index.search(queries, TOP_K, effort, high_accuracy=precise)[0]


FastScan = partial(
    Faiss, variants=(1.5, 2, 3, 5, 10, 20, 40, 80)
)  # Rows to rescore, for each one wanted.
CONTENDERS = {
    "spherule": Spherule(),
    "faiss-ivf-flat": Faiss("IVF{cells},Flat"),
    "faiss-fastscan": FastScan("IVF{cells},PQ{half}x4fs,RFlat"),
    "faiss-fastscan-residual": FastScan("IVF{cells},PQ{half}x4fsr,RFlat"),
    "faiss-fastscan-fine": FastScan("IVF{cells},PQ{whole}x4fs,RFlat"),
    "faiss-fastscan-2x-cells": FastScan("IVF{cells},PQ{half}x4fs,RFlat", cells=2),
    "faiss-hnsw": Faiss("HNSW32"),
    "scann": Scann(soar=False),
    "scann-soar": Scann(soar=True),
    "scann-soar-fine": Scann(soar=True, columns_per_code=1),
    "rabitq-7-bits": Rabitq(7),
    "rabitq-rescored": Rabitq(32),
}


def usual_cells(rows):
    """1,024 for 100,000 rows and 4,096 for a million."""
    return 2 ** round(math.log2(3.3 * math.sqrt(len(rows))))


def training_rows(rows):
    return rows[:N_TRAINING_ROWS]


def kept(dataset, name):
    return datasets.cached(f"search-{dataset}-{name}")


def split(dataset):
    """Shuffle the rows, hold the queries out, and find their best rows with NumPy."""
    if kept(dataset, "truth.npy").exists():
        return
    shuffled = np.random.default_rng(0).permutation(datasets.dense(dataset))
    queries, rows = shuffled[:N_QUERIES], shuffled[N_QUERIES:]
    blocks = np.array_split(queries, 10)
    truth = [np.argpartition(block @ rows.T, -TOP_K)[:, -TOP_K:].copy() for block in blocks]
    for name, array in {"rows": rows, "queries": queries, "truth": np.vstack(truth)}.items():
        np.save(kept(dataset, f"{name}.npy"), array)


def recall_of(found, truth):
    return float((np.asarray(found)[:, :, None] == truth[:, None]).any(axis=1).mean())


def in_a_batch(search, queries):
    search(queries)


def one_by_one(search, queries):
    for number in range(len(queries)):
        search(queries[number : number + 1])


def rate(manner, search, queries, n_runs):
    """Queries a second, in the best of `n_runs`."""
    seconds = []
    for _ in range(n_runs):
        began = time.thread_time()
        manner(search, queries)
        seconds.append(time.thread_time() - began)
    return len(queries) / min(seconds)


def sweep(contender, queries, truth):
    """For each variant, the least effort that reaches the recall."""
    most = len(EFFORTS) - 1
    for variant in contender.variants[::-1]:  # Each needs no less effort than the one before.

        def suffices(effort, variant=variant):
            return recall_of(contender.searcher(effort, variant)(queries), truth) >= RECALL

        enough = next((at for at in range(23, most + 1, 8) if suffices(EFFORTS[at])), None)
        if enough is None:
            return
        most = min(most, enough + 8)
        yield EFFORTS[bisect.bisect_left(EFFORTS, True, hi=enough, key=suffices)], variant


def prepare(dataset, name, rows, queries, truth):
    contender = CONTENDERS[name]
    if name == "spherule":
        from spherule.engine.search import warm_up

        warm_up()
    began = time.process_time()
    contender.build(rows)
    record = {"build": time.process_time() - began}
    contender.save(kept(dataset, name))
    settings = list(sweep(contender, queries, truth)) if contender.variants else [()]
    for manner in (in_a_batch, one_by_one) if settings else ():
        rates = [rate(manner, contender.searcher(*setting), queries, 1) for setting in settings]
        record[manner.__name__] = settings[np.argmax(rates)]
    kept(dataset, f"{name}.json").write_text(json.dumps(record))


def measure(dataset, name, rows, queries, truth):
    contender, record = CONTENDERS[name], json.loads(kept(dataset, f"{name}.json").read_text())
    line = f"{dataset:8} {name:24} build {record['build']:6.1f} s"
    contender.load(kept(dataset, name), rows)
    for manner in (in_a_batch, one_by_one) if len(record) > 1 else ():
        search = contender.searcher(*(setting := record[manner.__name__]))
        line += f"  {manner.__name__} recall {recall_of(search(queries), truth):.3f}"
        line += f" {rate(manner, search, queries, 3):7,.0f}/s {setting!s:11}"
    if name == "spherule":
        line += f"\n{'':9}adds {contender.index.nbytes / rows.nbytes:.0%}; asked and got:"
        for asked in (0.8, 0.9, 0.95, 0.99):
            line += f"  {asked} {recall_of(contender.searcher(asked)(queries), truth):.3f}"
    print(line if len(record) > 1 else f"{line}  never reaches the recall", flush=True)


def run_child(stage, dataset, name):
    rows = np.load(kept(dataset, "rows.npy"))
    queries, truth = (np.load(kept(dataset, f"{part}.npy")) for part in ("queries", "truth"))
    widen = getattr(CONTENDERS[name], "widen", np.asarray)
    {"prepare": prepare, "measure": measure}[stage](dataset, name, rows, widen(queries), truth)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=DATASETS)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--python", default=sys.executable, help="an interpreter with the peers")
    parser.add_argument("--prepare", action="store_true")
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return run_child(*options.child)

    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    for dataset in options.datasets:
        split(dataset)
        for name in options.only:
            stages = [] if options.prepare else ["measure"]
            if options.again or not kept(dataset, f"{name}.json").exists():
                stages.insert(0, "prepare")
            python = sys.executable if name == "spherule" else options.python
            for stage in stages:
                command = [python, "-m", "bench.search", "--child", stage, dataset, name]
                subprocess.run(command, env=one_thread, check=True)
    return None


if __name__ == "__main__":
    main()
