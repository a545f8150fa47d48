"""Find the rows that score highest against each query."""

from spherule.engine.search.exact import search_exactly

__all__ = ["search_exactly"]
