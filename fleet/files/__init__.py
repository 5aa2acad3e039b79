"""A run's files: where they are stored, and the folder in which its tools see them."""
