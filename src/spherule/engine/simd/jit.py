"""How kernels are compiled: without the GIL, without allocation, and cached on disk."""

import hashlib
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import extending
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

ENGINE = Path(__file__).parents[1]

# A kernel is handed its scratch space, so it needs no reference counts (`_nrt`), which would cost
# two atomic operations for each row that it slices.
_OPTIONS: Any = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# Emits LLVM for a call in a kernel. Numba's own annotation miscounts the arguments.
intrinsic: Any = extending.intrinsic

_CONFIG_LOCK = threading.Lock()  # Numba has one cache folder a process, and imports can overlap.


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


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view: it guards the caller's array, and mapped files need no second compile."""
    view = array.view()
    view.flags.writeable = False
    return view


@cache
def _fingerprint() -> str:
    # Numba only watches a kernel's own file, not the files of the steps that it inlines.
    sources = (path.read_bytes() for path in sorted(ENGINE.rglob("*.py")))
    inlined = b"".join(text for text in sources if b"@step" in text or b"@intrinsic" in text)
    return f"kernels-{hashlib.sha256(inlined).hexdigest()[:16]}"
