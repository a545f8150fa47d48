"""What is wrapped around files: compression, zips and folders."""
