"""The app's own Celery app, for `celery -A make_celery`."""

from shop import create_app

app = create_app().extensions["celery"]
