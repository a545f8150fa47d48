"""Running an installation: start-up, migration, keys and metrics."""
