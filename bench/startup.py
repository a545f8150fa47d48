"""Seconds from `spherule serve` to a first small result, with nothing compiled and afterwards.

python -m bench.startup
"""

import sys
import tempfile
import time

from bench.service import Service

TEXTS = [
    "the card payment was declined",
    "my card payment failed again",
    "payment by card was refused",
    "the parcel delivery is late",
    "my parcel delivery never came",
    "late delivery of a parcel",
]
TARGET_SECONDS = {"cold": 45, "warm": 6}


def time_first_result(kernel_cache):
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        with Service(folder, NUMBA_CACHE_DIR=kernel_cache) as service:
            ready = time.perf_counter()
            model = service.fit(documents=TEXTS, n_clusters=2)
            service.get(f"{model}/clusters")
            service.post(f"{model}/assign", documents=["where is my parcel"])
            service.post(f"{model}/search", queries=["where is my parcel"])
            done = time.perf_counter()
        return ready - started, done - started, "compiling" in service.log.read_text()


def main():
    is_met = True
    with tempfile.TemporaryDirectory() as kernel_cache:
        for state, target in TARGET_SECONDS.items():
            ready, done, says_compiling = time_first_result(kernel_cache)
            print(
                f"{state}: ready in {ready:.1f} s, fitted, assigned and searched in {done:.1f} s "
                f"(target {target} s); says that it is compiling: {says_compiling}"
            )
            is_met &= done <= target and says_compiling == (state == "cold")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
