"""Running the record's steps on Celery."""
