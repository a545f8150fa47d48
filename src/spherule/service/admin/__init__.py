"""Running an installation: start-up, migration, keys, metrics and backups."""
