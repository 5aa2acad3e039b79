"""The prompts: one Jinja template a file, in this folder."""

import json
from datetime import date
from typing import TYPE_CHECKING, Any

from fleet.threads.once import once

if TYPE_CHECKING:
    from jinja2 import Environment, Template


def render(name: str, /, **values: Any) -> str:
    """`NAME.md` filled with `values`. Two filters mark what is not an instruction: `json`, and `data("tag")`."""
    return _template(name).render(values).strip()


@once
def _template(name: str) -> "Template":
    template = _environment().get_template(f"{name}.md")
    template.globals = dict(template.globals)  # each rendering copies them, which is slow for Jinja's ChainMap
    return template


@once
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("fleet.agents", "prompts"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(json=_json, data=_data)
    environment.globals.update(today=lambda: f"{date.today():%A, %Y-%m-%d}")
    return environment


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _data(text: str, tag: str, **attributes: object) -> str:
    """`text` between tags that it cannot close."""
    opening = "".join(f" {name}={_json(value)}" for name, value in attributes.items())
    body = text.replace(f"</{tag}", f"<\\/{tag}")
    return f"<{tag}{opening}>\n{body}\n</{tag}>"
