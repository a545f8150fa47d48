"""Which rows lie near each other: coarse cells, and the pairs of similar rows."""
