"""The demo: a scripted model drives the real pipeline, and the counts come from code run on the files."""
