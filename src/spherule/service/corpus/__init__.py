"""Documents as they are stored: writes, segments, snapshots and filters."""
