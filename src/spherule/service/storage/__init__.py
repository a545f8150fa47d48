"""Redis, the queue and the data directory."""
