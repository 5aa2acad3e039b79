from django.core.wsgi import get_wsgi_application

from fleet.contrib.django import get_fleet

application = get_wsgi_application()
_ = get_fleet().celery  # so that the first request does not pay for the imports
