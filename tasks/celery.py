"""The app for `celery -A tasks` in the checkout, and for `celery -A fleet.tasks` anywhere."""

import click

from fleet.client import configured_fleet

app = configured_fleet().celery

# Only an explicit --config counts: CELERY_CONFIG_MODULE may be the host's.
if (command := click.get_current_context(silent=True)) and (module := command.find_root().params.get("config")):
    config = app.loader.import_from_cwd(module)
    app.conf.update({name: value for name, value in vars(config).items() if not name.startswith("_")})
