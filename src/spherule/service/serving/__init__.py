"""Models in memory, and the replies that they give. `model_cache.Models` hands them out."""
