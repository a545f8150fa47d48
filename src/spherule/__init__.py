"""Fast spherical k-means and top-K inner-product search."""
