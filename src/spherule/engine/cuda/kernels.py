"""The Triton kernels. In each, `values[numbers[i]]` is row i, so a sample needs no copy."""

import triton
import triton.language as tl

# Triton reads annotations as compiler directives, so pointers and counts go without.
# mypy: disable-error-code="no-untyped-def"
# ruff: noqa: N803

LENGTH, REACH, ERROR, PROBED = range(4)  # What `encode` notes of each row.
INDEX_BITS = 8  # A score gives this many of its low bits to its place in a tile.


@triton.jit
def _factors(lengths, UNIT_ROWS: tl.constexpr):
    """What to multiply rows of these lengths by. It is 0 for those that cannot be used."""
    usable = (lengths < 1e150) & ((lengths > 0) | (not UNIT_ROWS))
    return tl.where(usable, 1 / lengths if UNIT_ROWS else 1.0, 0.0)


@triton.jit
def _read(values, sources, columns, N_COLUMNS: tl.constexpr):
    places = values + sources[:, None].to(tl.int64) * N_COLUMNS + columns[None, :]
    return tl.load(places, mask=columns[None, :] < N_COLUMNS, other=0).to(tl.float64)


@triton.jit(do_not_specialize=["n_rows"])
def encode(
    values, n_rows, centre, probe, scale, out_codes, out_notes,
    N_COLUMNS: tl.constexpr, WIDTH: tl.constexpr, UNIT_ROWS: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Write `(row - centre) * scale` in float16, and note for each row: its length as given, its
    distance from `centre`, the length of its rounding error, and its product with `probe`."""
    rows = tl.minimum(tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), n_rows - 1)
    squares = tl.zeros((ROWS, COLUMNS), tl.float64)
    for first in range(0, WIDTH, COLUMNS):
        given = _read(values, rows, first + tl.arange(0, COLUMNS), N_COLUMNS)
        squares += given * given
    lengths = tl.sqrt(tl.sum(squares, 1))
    factors, magnified = _factors(lengths, UNIT_ROWS)[:, None], tl.load(scale)

    reaches, errors, probed = tl.zeros_like(squares), tl.zeros_like(squares), tl.zeros_like(squares)
    for first in range(0, WIDTH, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        inside = columns < N_COLUMNS
        row = tl.where(factors > 0, _read(values, rows, columns, N_COLUMNS) * factors, 0.0)
        exact = (row - tl.load(centre + columns, mask=inside, other=0)[None, :]) * magnified
        codes = exact.to(tl.float32).to(tl.float16)
        tl.store(out_codes + rows[:, None] * WIDTH + columns[None, :], codes)
        error = exact - codes.to(tl.float64)
        reaches += exact * exact
        errors += error * error
        probed += row * tl.load(probe + columns, mask=inside, other=0)[None, :]
    tl.store(out_notes + 4 * rows, lengths)
    tl.store(out_notes + 4 * rows + 1, tl.sqrt(tl.sum(reaches, 1)) / magnified)
    tl.store(out_notes + 4 * rows + 2, tl.sqrt(tl.sum(errors, 1)) / magnified)
    tl.store(out_notes + 4 * rows + 3, tl.sum(probed, 1))


@triton.jit
def _best_two(first, second, other_first, other_second):
    lower = tl.minimum(first, other_first)
    return tl.maximum(first, other_first), tl.maximum(lower, tl.maximum(second, other_second))


@triton.jit
def _cluster(keys, tiles, CLUSTERS: tl.constexpr):
    return tiles * CLUSTERS + (keys.to(tl.int32, bitcast=True) & (CLUSTERS - 1))


@triton.jit(do_not_specialize=["n_rows", "n_tiles"], do_not_specialize_on_alignment=["numbers"])
def shortlist(
    codes, numbers, n_rows, centroids, biases, n_tiles, out_clusters, out_scores,
    WIDTH: tl.constexpr, ROWS: tl.constexpr, CLUSTERS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Find each row's two best centroids by `<codes, centroid> + bias`, on the tensor cores.

    A tile of scores never leaves the registers. Each score carries its place in the tile in its low
    bits, so that a plain maximum is also an argmax.
    """
    rows = tl.minimum(tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), n_rows - 1)
    places, columns = tl.arange(0, CLUSTERS), tl.arange(0, COLUMNS)
    row_codes = codes + tl.load(numbers + rows)[:, None] * WIDTH + columns[None, :]
    best = tl.full((ROWS,), float("-inf"), tl.float32)
    second, best_tile, second_tile = best, tl.zeros((ROWS,), tl.int32), tl.zeros((ROWS,), tl.int32)
    for tile in range(n_tiles):
        clusters = tile * CLUSTERS + places
        tile_codes = centroids + clusters[None, :] * WIDTH + columns[:, None]
        scores = tl.zeros((ROWS, CLUSTERS), tl.float32)
        for first in range(0, WIDTH, COLUMNS):
            scores = tl.dot(tl.load(row_codes + first), tl.load(tile_codes + first), scores)
        bits = (scores + tl.load(biases + clusters)[None, :]).to(tl.int32, bitcast=True)
        keys = ((bits & -CLUSTERS) | places[None, :]).to(tl.float32, bitcast=True)
        even, odd = tl.split(tl.reshape(keys, (ROWS, CLUSTERS // 2, 2)))
        top, below = tl.reduce((tl.maximum(even, odd), tl.minimum(even, odd)), 1, _best_two)

        wins = top > best
        second_tile = tl.where(
            tl.where(wins, below > best, top > second), tile, tl.where(wins, best_tile, second_tile)
        )
        best_tile = tl.where(wins, tile, best_tile)
        best, second = _best_two(best, second, top, below)
    tl.store(out_clusters + 2 * rows, _cluster(best, best_tile, CLUSTERS))
    tl.store(out_clusters + 2 * rows + 1, _cluster(second, second_tile, CLUSTERS))
    tl.store(out_scores + 2 * rows, best)
    tl.store(out_scores + 2 * rows + 1, second)


@triton.jit(do_not_specialize=["n_rows"], do_not_specialize_on_alignment=["numbers"])
def products(
    values, notes, numbers, n_rows, normals, labels, out_products,
    N_COLUMNS: tl.constexpr, UNIT_ROWS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Each row's inner product with the normal of its label, in float64."""
    rows = tl.minimum(tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), n_rows - 1)
    sources, clusters = tl.load(numbers + rows), tl.load(labels + rows)
    terms = tl.zeros((ROWS, COLUMNS), tl.float64)
    for first in range(0, N_COLUMNS, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        terms += _read(values, sources, columns, N_COLUMNS) * _read(
            normals, clusters, columns, N_COLUMNS
        )
    tl.store(
        out_products + rows, tl.sum(terms, 1) * _factors(tl.load(notes + 4 * sources), UNIT_ROWS)
    )


@triton.jit(
    do_not_specialize=["n_rows"], do_not_specialize_on_alignment=["numbers", "weights", "bases"]
)
def sum_entries(
    values, notes, numbers, weights, bases, n_rows, entries, edges, out_sums, out_tallies,
    N_COLUMNS: tl.constexpr, UNIT_ROWS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Total a piece of a cluster's entries. Entry i adds row i, and n_rows + i takes it off.

    Each total has a single writer and a fixed order, so it needs no atomics and always repeats.
    """
    cluster, piece, n_pieces = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    columns = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)
    start, end = tl.load(edges + cluster), tl.load(edges + cluster + 1)
    stop = start + (end - start) * (piece + 1) // n_pieces
    sums, sizes = tl.zeros((ROWS, COLUMNS), tl.float64), tl.zeros((ROWS,), tl.float64)
    weight, base = sizes, sizes
    for first in range(start + (end - start) * piece // n_pieces, stop, ROWS):
        entry = tl.load(entries + tl.minimum(first + tl.arange(0, ROWS), stop - 1))
        rows = tl.where(entry < n_rows, entry, entry - n_rows)
        signs = tl.where(
            first + tl.arange(0, ROWS) < stop, tl.where(entry < n_rows, 1.0, -1.0), 0.0
        )
        sources, signed = tl.load(numbers + rows), signs * tl.load(weights + rows)
        factors = signed * _factors(tl.load(notes + 4 * sources), UNIT_ROWS)
        sums += _read(values, sources, columns, N_COLUMNS) * factors[:, None]
        sizes += signs
        weight += signed
        base += signed * tl.load(bases + rows)
    slot = (piece * tl.num_programs(0) + cluster).to(tl.int64)
    tl.store(out_sums + slot * N_COLUMNS + columns, tl.sum(sums, 0), mask=columns < N_COLUMNS)
    if tl.program_id(2) == 0:
        tl.store(out_tallies + 3 * slot, tl.sum(sizes))
        tl.store(out_tallies + 3 * slot + 1, tl.sum(weight))
        tl.store(out_tallies + 3 * slot + 2, tl.sum(base))
