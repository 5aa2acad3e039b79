"""The planner, the agent loop, review and merge. They know nothing of Celery."""
