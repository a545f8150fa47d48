"""Rows too many for one memory. A pass maps the usual kernels over shards, on disk or on Dask."""
