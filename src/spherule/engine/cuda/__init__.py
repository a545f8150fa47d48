"""Dense rows on an NVIDIA GPU: half-precision products shortlist, and float64 decides.

It needs the extra `gpu`, so it is only imported once a GPU is asked for.
"""
