"""The file formats: from bytes to a table of named columns, or to adjacency lists."""
