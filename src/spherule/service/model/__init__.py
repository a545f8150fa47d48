"""Making a model from a snapshot of a corpus. `fitting.fit_snapshot` is the place to start."""
