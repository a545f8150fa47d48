"""Dense rows on an NVIDIA GPU: half-precision products shortlist, and float64 decides.

Only `devices.py` imports this package, since it needs the extra `gpu`.
"""
