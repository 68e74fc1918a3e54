"""From a file, a DataFrame or a matrix to a `Dataset` with its train, validation and test split."""
