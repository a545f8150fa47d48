"""Running an installation: start-up, migration, keys, processes and backups."""
