"""Run teams of LLM agents on Celery."""
