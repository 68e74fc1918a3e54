"""The primitives under training and the graph operators, and what runs them on each device."""
