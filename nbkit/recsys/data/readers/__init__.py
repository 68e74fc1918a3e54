"""The file formats, and how their columns and cells are understood."""
