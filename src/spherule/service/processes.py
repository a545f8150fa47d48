"""What the supervisor and the worker need of their child processes."""

import ctypes
import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path

PR_SET_PDEATHSIG = 1
KERNEL_COUNTERS = Path("/proc/vmstat")
JOB_NICENESS = 10


def end_with_parent(parent: int) -> None:
    """Have Linux kill this process when its parent dies, even by `kill -9`."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)


def lower_priority() -> None:
    """Come last for the processor, and be the first to be killed when memory runs out."""
    os.nice(JOB_NICENESS)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def count_memory_kills() -> int:
    """How many processes Linux has killed for want of memory, in containers too."""
    with suppress(OSError):
        if found := re.search(r"^oom_kill (\d+)", KERNEL_COUNTERS.read_text(), re.MULTILINE):
            return int(found[1])
    return 0
