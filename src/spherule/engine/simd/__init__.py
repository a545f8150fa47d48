"""All that knows of compilers, threads and instruction sets."""
