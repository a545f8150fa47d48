"""Corpora, jobs and models: the use cases, and how they are kept in Redis and on disk.

Nothing is imported here, so that the command line can read the settings without loading NumPy.
"""
