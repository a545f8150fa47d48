"""Find the rows that score highest against each query."""

from spherule.engine.search.index import Index, search_exactly, warm_up

__all__ = ["Index", "search_exactly", "warm_up"]
