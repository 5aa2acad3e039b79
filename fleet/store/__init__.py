"""The run record in Redis."""
