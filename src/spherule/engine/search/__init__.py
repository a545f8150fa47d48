"""Find the rows that score highest against each query."""

from spherule.engine.search.exact import search_exactly
from spherule.engine.search.index import Index, warm_up

__all__ = ["Index", "search_exactly", "warm_up"]
