"""A scripted model, for testing runs with no key."""
