"""The integer tile, on every instruction set: run where this processor can, and compiled anyway."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest
from llvmlite import ir
from tests.engine.oracles import unit

import spherule.engine
from spherule.engine.simd import codes, jit, tile
from spherule.engine.simd.lanes import padded

rng = np.random.default_rng(0)
AWKWARD = {
    "well spread": rng.normal(size=(100, 384)),
    "one-hot": np.eye(70),
    "two large values": rng.permuted(np.tile([0.6, 0.8, 0, 0], (30, 1)), axis=1),
    "signs": rng.choice([-1.0, 1.0], (40, 1024)),
    "all equal": np.vstack([np.ones((3, 2048)), -np.ones((3, 2048))]),
    "one half of each four": rng.normal(size=(20, 512)) * np.tile([1, 1, 0, 0], 128),
    "narrow cone": 1 + 0.01 * rng.normal(size=(50, 51)),
    "dominant columns": rng.normal(size=(50, 97)) * np.r_[100, 100, np.ones(95)],
    "one column": np.array([[1.0], [-1.0]]),
}


@cache
def scorer(name):
    multiply = codes.multiplier_for(tile.INSTRUCTION_SETS[name])

    @numba.njit
    def score(rows, panels, error_scale, out_codes, out_terms, out_scores):
        for row in range(len(rows)):
            centre = np.zeros_like(rows[row])
            codes.encode_row(rows[row], centre, panels, error_scale, out_codes[row], out_terms[row])
        multiply(out_codes, out_terms, len(rows), panels, out_scores)

    return score


def run_tile(name, given, error_scale):
    if name not in tile.executable_sets():
        pytest.skip(f"this processor cannot run {name}")
    n_rows, n_columns = given.shape
    rows = np.pad(unit(given), [(0, 0), (0, padded(n_columns) - n_columns)]).astype(np.float32)
    isa = tile.INSTRUCTION_SETS[name]
    panels = codes.pack_panels(rows, np.zeros(n_rows), 0 * rows[0], n_columns, isa)
    height = padded(n_rows, tile.TILE_ROWS)
    row_codes, terms = np.zeros((height, rows.shape[1]), np.uint8), np.zeros((height, 2), "f")
    scores = np.zeros((height, len(panels.units)), np.float32)
    scorer(name)(rows, panels, error_scale, row_codes, terms, scores)
    return rows, panels, row_codes[:n_rows], terms[:n_rows], scores[:n_rows, :n_rows]


@pytest.mark.parametrize("name", tile.INSTRUCTION_SETS)
@pytest.mark.parametrize("rows", AWKWARD.values(), ids=AWKWARD)
def test_the_tile_gives_the_exact_integer_products(name, rows):
    rows, panels, row_codes, terms, scores = run_tile(name, rows, error_scale=0.0)
    centroid_codes = panels.codes.transpose(0, 2, 1, 3).reshape(len(panels.units), -1)[: len(rows)]
    products = (row_codes.astype(int) - 128)[:, : centroid_codes.shape[1]] @ centroid_codes.T
    found = scores.astype(float) / terms[:, :1] / panels.units[: len(rows)]
    np.testing.assert_array_equal(np.rint(found), products)


@pytest.mark.parametrize("name", tile.INSTRUCTION_SETS)
@pytest.mark.parametrize("rows", AWKWARD.values(), ids=AWKWARD)
def test_the_tile_bounds_every_float_product_closely(name, rows):
    rows, *_, bounds = run_tile(name, rows, error_scale=1.0)
    excess = bounds - rows.astype(float) @ rows.T
    assert excess.min() >= 0
    assert excess.max() < 0.4


@pytest.mark.parametrize(
    ("name", "processor", "instruction"),
    [("avx512-vnni", "cascadelake", "vpdpbusd"), ("avx2", "haswell", "vpmaddubsw")],
)
def test_the_tile_compiles_for_its_processor(name, processor, instruction):
    isa, module = tile.INSTRUCTION_SETS[name], ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [tile.I64] * 10), "tile")
    builder = ir.IRBuilder(function.append_basic_block())
    tile.emit_tile(builder, isa, tile.TILE_ROWS, *function.args)
    builder.ret_void()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("x86_64-unknown-linux-gnu").create_target_machine(processor)
    assembly = machine.emit_assembly(llvm.parse_assembly(str(module)))
    assert assembly.count(instruction) == tile.TILE_ROWS * isa.n_registers


def test_a_processor_without_a_tile_fits_with_numpy():
    program = """
from spherule.engine.options import FitOptions
from spherule.engine.fit.driver import fit
from spherule.engine.simd import codes
from tests.engine.oracles import assert_nearest, mixture
assert codes.ISA is None
rows, _ = mixture(3000, 37, 20)
model = fit(rows, FitOptions(n_clusters=20))
assert_nearest(rows, model.centroids.vectors, model.labels)
assert model.mean_similarity > 0.95
"""
    plain = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, "-c", program], env=plain, check=True)


def test_changing_an_inlined_step_anywhere_in_the_engine_retires_cached_kernels(monkeypatch):
    engine, read_bytes = Path(spherule.engine.__file__).parent, Path.read_bytes
    fingerprint = jit._fingerprint.__wrapped__
    original = fingerprint()
    with_steps = [path for path in engine.rglob("*.py") if b"\n@step" in path.read_bytes()]
    assert len({path.parent for path in with_steps}) > 1
    for edited in with_steps:
        monkeypatch.setattr(Path, "read_bytes", lambda p, e=edited: read_bytes(p) + b"#" * (p == e))
        assert fingerprint() != original, edited
