"""Find out whether a device works (check), what is wrong (symptoms), and what an error means."""
