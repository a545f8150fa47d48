"""Fitting a snapshot: its features, its clusters, and a model's files."""
