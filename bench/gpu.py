"""Fit time on one GPU against Flash-KMeans and a chunked PyTorch Lloyd, and the kernel's rate.

python -m bench.gpu [ROWS:COLUMNS:K ...]      It needs the extra `gpu`, and flash-kmeans.
"""

import sys

import torch
from bench.fit import N_ITERATIONS
from bench.timing import alone, timed
from torch.nn.functional import normalize
from triton.testing import do_bench

CASES = ["1000000:384:1024", "1000000:384:16384", "10000000:128:4096"]
CHUNK_SCORES = 2**28


def embeddings(n_rows, n_columns):
    """Unit rows like embeddings: topics within topics, under noise with a falling spectrum."""
    torch.manual_seed(0)
    spectrum = normalize(torch.arange(1, n_columns + 1, device="cuda") ** -0.3, dim=0)
    points = torch.zeros((1, n_columns), device="cuda")
    for n_points, spread in ((50, 0.6), (2000, 0.6), (100_000, 0.6), (n_rows, 0.7)):
        parents = torch.randint(len(points), (n_points,), device="cuda")
        points = points[parents] + spread * spectrum * torch.randn(
            (n_points, n_columns), device="cuda"
        )
    return normalize(points)


def spherule(rows, k):
    from spherule import SphericalKMeans

    return SphericalKMeans(k, random_state=0, device="cuda").fit(rows).cluster_centers_


def flash(name):
    def contender(rows, k):
        import flash_kmeans

        rows = torch.as_tensor(rows, device="cuda").half()[None]
        return getattr(flash_kmeans, name)(rows, k, max_iters=N_ITERATIONS)[1][0]

    return contender


def pytorch(dtype):
    def contender(rows, k):
        torch.backends.cuda.matmul.allow_tf32 = True
        rows = torch.as_tensor(rows, device="cuda")
        chunks = rows.to(dtype).split(CHUNK_SCORES // k)
        centroids = rows[torch.randperm(len(rows), device="cuda")[:k]]
        for _ in range(N_ITERATIONS):
            labels = torch.cat([(chunk @ centroids.to(dtype).T).argmax(1) for chunk in chunks])
            centroids = normalize(torch.zeros_like(centroids).index_add_(0, labels, rows))
        torch.backends.cuda.matmul.allow_tf32 = False
        return centroids

    return contender


CONTENDERS = {
    "spherule": spherule,
    "flash-kmeans, cosine": flash("batch_kmeans_Cosine"),
    "flash-kmeans, Euclidean": flash("batch_kmeans_Euclid"),
    "PyTorch, TF32": pytorch(torch.float32),
    "PyTorch, bf16": pytorch(torch.bfloat16),
}


def seconds_for(contender, rows, k):
    return timed(lambda _: (contender(rows, k), torch.cuda.synchronize()), most_seconds=1.5)[0]


def measure(name, cases):
    """For each case: the seconds from a CUDA tensor and from a NumPy array, and the mean cosine."""
    results = []
    for n_rows, n_columns, k in cases:
        rows, contender = embeddings(n_rows, n_columns), CONTENDERS[name]
        centroids = normalize(torch.as_tensor(contender(rows, k), device="cuda").float())
        best = torch.cat([(chunk @ centroids.T).amax(1) for chunk in rows.split(CHUNK_SCORES // k)])
        torch.cuda.synchronize()
        seconds = seconds_for(contender, rows, k), seconds_for(contender, rows.cpu().numpy(), k)
        results.append((*seconds, best.double().mean().item()))
    return results


def rates(cases):
    """TFLOP/s of a bf16 matrix product, then of the assignment kernel in each case."""
    from spherule.engine.cuda import coding
    from spherule.engine.cuda.rows import CudaRows
    from spherule.engine.geometry import COSINE
    from spherule.engine.threads import Threads

    def rate(n_products, function, *arguments):
        return 2 * n_products / do_bench(lambda: function(*arguments), return_mode="median") / 1e9

    square = torch.randn((8192, 8192), device="cuda", dtype=torch.bfloat16)
    results = [rate(8192**3, torch.matmul, square, square)]
    for n_rows, n_columns, k in cases:
        values = embeddings(n_rows, n_columns)
        rows = CudaRows.of(values, COSINE, Threads(), torch.ones(n_rows, device="cuda").double())
        normals = coding.encode_normals(values[:k], 0.0, rows.frame, rows.coded, COSINE)
        results.append(
            rate(n_rows * n_columns * k, coding.shortlist, rows.coded, rows.numbers, normals)
        )
    return torch.cuda.get_device_name(), results


def main():
    cases = [tuple(map(int, case.split(":"))) for case in sys.argv[1:] or CASES]
    card, (peak, *kernel) = alone(rates, cases)
    print(f"{card}: a bf16 matrix product runs at {peak:.0f} TFLOP/s")
    results = {name: alone(measure, name, cases) for name in CONTENDERS}
    for number, case in enumerate(cases):
        print(
            "\n{:,} x {:,}, k={:,}".format(*case),
            f"(kernel: {kernel[number]:.0f} TFLOP/s, {kernel[number] / peak:.0%})",
        )
        print("| | ms, on the GPU | ms, with the copy | Mean cosine |\n|---|---|---|---|")
        ours = results["spherule"][number]
        for name, measured in results.items():
            *seconds, quality = measured[number]
            cells = (
                f"{1000 * s:.0f} ({s / our:.1f}x)" for s, our in zip(seconds, ours, strict=False)
            )
            print(f"| {name} | {' | '.join(cells)} | {quality:.4f} |")


if __name__ == "__main__":
    main()
