"""A request for a run: checked without Redis, then written in one transaction."""
