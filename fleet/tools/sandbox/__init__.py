"""Running a model's code. This file imports nothing, since each call's host process loads the package."""
