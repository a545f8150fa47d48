"""What an algorithm may ask of its rows, and the dense, sparse and sharded rows that answer."""
