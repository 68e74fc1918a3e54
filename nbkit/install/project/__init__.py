"""Install what a project requires around this machine's own stack. uv resolves, and pip fetches."""
