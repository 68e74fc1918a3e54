"""Start things inside a vendor's environment: a Jupyter kernel, or a Slurm job."""
