"""The value of `--autoscale`."""

import re

import click


def read_bounds(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    """`MAX,MIN` as Celery spells it. A lone `MAX` means a `MIN` of 0."""
    if text is None:
        return None
    found = re.fullmatch(r"\s*(\d{1,4})\s*(?:[,，]\s*(\d{1,4})\s*)?", text)
    most, least = (int(found[1]), int(found[2] or 0)) if found else (0, 0)
    if most < max(least, 1):
        raise click.BadParameter("write MAX,MIN with the larger first, such as 4,0.")
    return most, least
