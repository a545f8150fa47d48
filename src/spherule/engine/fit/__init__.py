"""From rows to centroids: a seeding, a refinement, and the driver that runs them."""
