"""Find out whether a device really works."""
