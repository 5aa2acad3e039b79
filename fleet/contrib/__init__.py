"""Fleet inside a host: Django, Flask, and a Celery app of its own."""
