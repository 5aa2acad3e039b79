"""`fleet kubernetes`."""

import re

import click
import yaml

from fleet.cli.bounds import read_bounds
from fleet.cli.connection import Source, load_fleet
from fleet.cli.text import json_option, show, show_json
from fleet.deploy.kubernetes import Release
from fleet.errors import InputError


@click.command()
@click.option("--image", required=True, help="An image that has Fleet, your settings and your tools.")
@click.option("--namespace", default="default", show_default=True)
@click.option("--secret", default="fleet", show_default=True, help="The Secret with FLEET_REDIS_URL and the keys.")
@click.option(
    "--autoscale",
    metavar="MAX,MIN",
    default="10,0",
    show_default=True,
    callback=read_bounds,
    help="Pods for each role.",
)
@click.option("--concurrency", type=click.IntRange(min=1), metavar="N", help="Tasks for each pod.")
@json_option
def kubernetes(
    image: str, namespace: str, secret: str, autoscale: tuple[int, int], concurrency: int | None, as_json: bool
) -> None:
    """Print a Deployment and a KEDA ScaledObject for each role, a control worker and the metrics server.

    It connects to nothing, and prints no secret.
    """
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", namespace):
        raise InputError(f"{namespace!r} cannot be a namespace. Use up to 63 lower-case letters, digits and '-'.")
    fleet = load_fleet()
    release = Release(
        prefix=fleet.settings.prefix,
        image=image,
        namespace=namespace,
        secret=secret,
        app=click.get_current_context().ensure_object(Source).app,
        concurrency=concurrency or fleet.settings.worker.slots(),
        most=autoscale[0],
        least=autoscale[1],
    )
    manifests = release.manifests(role for role in fleet.roles.values() if role.takes_tasks)
    if as_json:
        show_json({"apiVersion": "v1", "kind": "List", "items": manifests})
    else:
        show(yaml.safe_dump_all(manifests, sort_keys=False).rstrip())
