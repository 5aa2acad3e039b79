"""A report's Markdown as HTML. A model wrote it, so it can fetch nothing and run nothing."""

import re
from collections.abc import Mapping, Sequence
from html import escape
from itertools import pairwise
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token

from fleet.agents.figures import find_urls
from fleet.page.charts import Charts

_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_URL_OR_CITATION = re.compile(r"(https?://[^\s，。；、]+)|\[([^\[\]]+)\]")


def link(address: str, text: str) -> str:
    """Only the text, where the address is not one for the web or for mail."""
    return f'<a href="{escape(address)}">{escape(text)}</a>' if _SAFE_LINK.match(address) else escape(text)


def render_markdown(text: str, charts: Charts, anchors: Mapping[str, str]) -> str:
    """`anchors` says where a citation such as [task-id] leads."""
    parser = MarkdownIt("js-default", {"html": False}, renderer_cls=_Renderer)
    return str(parser.render(text, {"charts": charts, "anchors": anchors, "links": []}))


def first_heading(text: str) -> str | None:
    tokens = MarkdownIt("js-default").parse(text)
    inline = next((after for token, after in pairwise(tokens) if token.type == "heading_open"), None)
    return "".join(child.content for child in inline.children or ()) if inline else None


class _Renderer(RendererHTML):
    """Each public method is the rule for the token of its name. `env["links"]` holds the tags that are open."""

    def text(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        content = tokens[idx].content
        if env["links"]:
            return escape(content)
        parts, done = [], 0
        for found in _URL_OR_CITATION.finditer(content):
            if found[1] and (urls := find_urls(found[1])) and found[1].startswith(urls[0]):
                piece, end = link(urls[0], urls[0]), found.start() + len(urls[0])
            elif anchor := env["anchors"].get(found[2]):
                piece, end = f'<a class="cite" href="#{anchor}">{escape(found[0])}</a>', found.end()
            else:
                continue
            parts += [escape(content[done : found.start()]), piece]
            done = end
        return "".join([*parts, escape(content[done:])])

    def link_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        is_safe = _SAFE_LINK.match(str(tokens[idx].attrs["href"]))
        env["links"].append("a" if is_safe else "span")
        return self.renderToken(tokens, idx, options, env) if is_safe else "<span>"

    def link_close(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return f"</{env['links'].pop()}>"

    def image(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        address, charts = str(tokens[idx].attrs["src"]), env["charts"]
        label = self.renderInlineAsText(tokens[idx].children or [], options, env)
        if (name := charts.find(address)) and (data := charts.embed(name)):
            return f'<img src="{data}" alt="{escape(label or name)}">'
        shown = f"[image: {label or address[:200]}]"
        return escape(shown) if env["links"] else link(address, shown)

    def table_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return '<div class="scroll"><table>'

    def table_close(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        return "</table></div>"

    def td_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        # The page's policy forbids style attributes.
        side = str(tokens[idx].attrs.get("style", "")).removeprefix("text-align:")
        return f'<{tokens[idx].tag} class="{side}">' if side else f"<{tokens[idx].tag}>"

    th_open = td_open
