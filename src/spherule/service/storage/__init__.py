"""Redis, the job queue and the data directory. No other part of the service touches them."""
