"""What moves or can be pressed in a notebook. Each has a plain form for everywhere else."""
