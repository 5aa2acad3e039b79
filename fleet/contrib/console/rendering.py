"""Screens as HTML. The style and the script are in each page, which may load nothing else."""

import hashlib
import json
from base64 import b64encode
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment

from fleet.contrib.console.visit import Screen, Visit
from fleet.contrib.exchange import Outgoing, guarded
from fleet.page.document import make_environment
from fleet.text.terminal import escape_controls

_STYLES = (("fleet.page", "text.css"), ("fleet.page", "parts.css"), (__package__, "console.css"))


def render(screen: Screen, visit: Visit) -> str:
    """The screen without its frame."""
    shared = {"url": visit.url, "may": visit.caller.may, "title": screen.title}
    return escape_controls(_environment().get_template(screen.template).render(screen.values, **shared))


def framed(status: int = 200, **values: Any) -> Outgoing:
    style, script = _assets()
    html = _environment().get_template("console.html").render(values, style=style, script=script)
    headers = {
        "Content-Type": "text/html; charset=utf-8",
        "Content-Security-Policy": _policy(),
        "Referrer-Policy": "same-origin",
        "X-DNS-Prefetch-Control": "off",
    }
    return Outgoing(status, html.encode(), guarded(headers))


def sign_in_page(problem: str = "") -> Outgoing:
    main = _environment().get_template("sign_in.html").render(problem=problem)
    return framed(401, title="Sign in", main=main, is_whole=True)


@cache
def _environment() -> Environment:
    environment = make_environment("fleet.contrib.console")
    environment.filters.update(escape_controls=escape_controls, whole=_whole)
    return environment


@cache
def _assets() -> tuple[str, str]:
    def read(package: str, name: str) -> str:
        return (files(package) / "templates" / name).read_text("utf-8")

    return "".join(read(*sheet) for sheet in _STYLES), read(__package__, "console.js")


@cache
def _policy() -> str:
    style, script = (b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in _assets())
    return (
        f"default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; img-src data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'self'"
    )


def _whole(value: Any) -> str:
    """Never cut, since a person is asked to approve it."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
