"""How results look (report) and how work in progress is told (console)."""
