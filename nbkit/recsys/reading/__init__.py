"""From a file, a DataFrame or a matrix to a `Dataset`."""
