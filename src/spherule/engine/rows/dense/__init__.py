"""Dense rows on a CPU: 8-bit products rule centroids out, and float arithmetic decides."""
