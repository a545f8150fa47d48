"""The process keeps its BLAS threads, however calls overlap."""

import os
from contextlib import ExitStack

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from spherule.engine.insights import similar_pairs
from spherule.engine.simd.threads import one_blas_thread


def counts():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def three_threads():
    with threadpool_limits(3, "blas"):
        if counts() != {3}:
            pytest.skip("this BLAS has no thread count to set")
        yield


def test_the_last_of_two_overlapping_calls_restores_the_count():
    with ExitStack() as first, ExitStack() as second:
        first.enter_context(one_blas_thread())
        second.enter_context(one_blas_thread())
        first.close()
        assert counts() == {1}
    assert counts() == {3}


def test_a_call_that_fails_restores_the_count():
    with pytest.raises(TimeoutError), one_blas_thread():
        raise TimeoutError
    assert counts() == {3}


@pytest.mark.parametrize("theirs", [1, 2])
def test_a_limit_of_the_programs_own_may_end_during_a_call(theirs):
    limit = threadpool_limits(theirs, "blas")
    with one_blas_thread():
        limit.restore_original_limits()
    assert counts() == {3}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_during_a_call_has_the_count_back():
    with one_blas_thread():
        if not (child := os.fork()):
            os._exit(counts() != {3})
    assert os.waitpid(child, 0)[1] == 0


def test_a_search_for_pairs_may_begin_before_another_call_and_end_during_it():
    with ExitStack() as other:

        def heartbeat():
            if counts() == {1}:
                other.enter_context(one_blas_thread())

        similar_pairs(np.eye(3, dtype=np.float32), heartbeat=heartbeat)
        assert counts() == {1}
    assert counts() == {3}
