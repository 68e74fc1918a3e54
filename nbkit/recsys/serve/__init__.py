"""A trained model: its recommendations, its exports and its file."""
