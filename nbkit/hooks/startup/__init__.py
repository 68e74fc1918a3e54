"""`nbkit run` and `%load_ext nbkit` put this folder on PYTHONPATH, so it must hold nothing else."""
