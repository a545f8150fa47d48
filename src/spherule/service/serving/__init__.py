"""Loaded models, and the queries and views that they answer."""
