import numpy as np

from spherule.service.corpus.cache import Cache


def test_the_entry_used_longest_ago_goes_first_and_the_latest_always_stays():
    def put(key, n_bytes):
        cache.update(key, lambda known: np.zeros(n_bytes, np.uint8))

    cache = Cache(max_bytes=25)
    put("a", 10)
    put("b", 10)
    cache.peek("a")
    put("c", 10)
    assert [key for key in "abc" if cache.peek(key) is not None] == ["a", "c"]
    put("d", 99)
    assert [key for key in "abcd" if cache.peek(key) is not None] == ["d"]
