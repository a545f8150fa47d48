"""Sparse rows on a CPU. Time and memory follow the non-zeros, not the columns."""
