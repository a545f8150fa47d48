"""How kernels are compiled: without the GIL, without allocation, and cached on disk."""

import hashlib
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import extending
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])
Element = TypeVar("Element", bound=np.generic)

ENGINE = Path(__file__).parents[1]

# A kernel is handed its scratch space, so it needs no reference counts, which would cost two atomic
# operations for each row that it slices. Numba has no public switch for them, only `_nrt`.
_OPTIONS: Any = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# Declares a function that emits LLVM into a kernel. Numba's annotation miscounts its arguments.
intrinsic: Any = extending.intrinsic

# Numba has no cache folder per function. It reads the process-wide one while it decorates, so
# `kernel` sets that for a moment, under a lock because imports can overlap.
_CONFIG_LOCK = threading.Lock()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    with _CONFIG_LOCK:
        configured = numba.config.CACHE_DIR  # type: ignore[attr-defined]
        folder = Path(configured or ENGINE / "__pycache__") / _fingerprint()
        vars(numba.config)["CACHE_DIR"] = str(folder)
        try:
            return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
        finally:
            vars(numba.config)["CACHE_DIR"] = configured


def step(function: Function) -> Function:
    """Compile a function that only kernels call, and inline it there."""
    inlined = _OPTIONS | {"no_cpython_wrapper": True}
    return cast(Function, numba.njit(forceinline=True, **inlined)(function))


def frozen(array: NDArray[Element]) -> NDArray[Element]:
    """A read-only view. It protects the caller's array, and compiles as a mapped file does."""
    view = array.view()
    view.flags.writeable = False
    return view


@cache
def _fingerprint() -> str:
    """Names the cache's folder: Numba notices edits to a kernel's file, but not to its steps'."""
    sources = (path.read_bytes() for path in sorted(ENGINE.rglob("*.py")))
    inlined = b"".join(text for text in sources if b"@step" in text or b"@intrinsic" in text)
    return f"kernels-{hashlib.sha256(inlined).hexdigest()[:16]}"
