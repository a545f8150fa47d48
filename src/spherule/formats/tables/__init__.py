"""From a grid of cells or a list of JSON objects to named columns, and the role of each."""
