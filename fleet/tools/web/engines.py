"""Asking SearXNG or Brave Search."""

import base64
import html
import json
import os
import re
from typing import Any

import httpx2

from fleet.settings.services import Web
from fleet.tools.definition import ToolError, ToolResult
from fleet.tools.web.download import download

BRAVE_URL = "https://api.search.brave.com/res/v1/web/search"
MAX_QUERY_CHARS = 400
MAX_RESULTS = 8
_EXTRACT_CHARS = 500
_LINK = re.compile(r"https?://\S{1,2000}")
_REMEDIES = {
    ("searxng", 403): " Add `json` to search.formats in its settings.yml.",
    ("brave", 401): " Check the key.",
    ("brave", 403): " Check the key.",
    ("brave", 422): " Check the key.",
}


def search(query: str, web: Web) -> ToolResult:
    if not query.strip() or len(query) > MAX_QUERY_CHARS:
        raise ToolError(f"Give a query of 1 to {MAX_QUERY_CHARS} characters.")
    key = os.environ.get(web.search_key_env, "").strip() if web.search == "brave" else ""
    if not (key.isascii() and key.isprintable()):
        raise ToolError("The search failed: its key holds a character that a header cannot carry.")

    def without_key(text: str) -> str:
        return text.replace(key, "[key]") if key else text

    try:
        results = _searxng(query, web) if web.search == "searxng" else _brave(query, web, key)
    except ToolError as error:
        raise ToolError(without_key(f"The search failed: {str(error).rstrip('.')}.")) from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ToolError(f"The search failed: the reply is not {web.search}'s JSON. Check search_url.") from None
    found: dict[str, str] = {}
    for url, title, extract in results:
        if len(found) < MAX_RESULTS and isinstance(url, str) and _LINK.fullmatch(url):
            found.setdefault(without_key(url), without_key(f"{_line(title)}\n{url}\n{_line(extract)}".rstrip()))
    text = "\n\n".join(f"{number}. {entry}" for number, entry in enumerate(found.values(), 1))
    return ToolResult(text=text or "The search found nothing.", sources=tuple(found))


def _searxng(query: str, web: Web) -> list[tuple[Any, Any, Any]]:
    url = httpx2.URL(web.search_url or "")
    url = url.copy_with(path=url.path.rstrip("/").removesuffix("/search") + "/search")
    reply = _ask(url.copy_merge_params({"q": query, "format": "json"}), web, {})
    if not reply["results"] and reply.get("unresponsive_engines"):
        raise ToolError("it found nothing, and some of SearXNG's engines did not answer")
    return [(result.get("url"), result.get("title"), result.get("content")) for result in reply["results"]]


def _brave(query: str, web: Web, key: str) -> list[tuple[Any, Any, Any]]:
    options = {"q": query, "count": str(MAX_RESULTS), "text_decorations": "false"}
    reply = _ask(httpx2.URL(web.search_url or BRAVE_URL).copy_merge_params(options), web, {"X-Subscription-Token": key})
    results = reply.get("web", {}).get("results", [])  # `web` is left out when nothing is found.
    return [(result.get("url"), result.get("title"), result.get("description")) for result in results]


def _ask(url: httpx2.URL, web: Web, headers: dict[str, str]) -> Any:
    headers = {"Accept": "application/json", **headers}
    if url.userinfo:
        headers["Authorization"] = "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
    # The operator chose this address, so it may be private. A redirect could carry the key elsewhere.
    reply = download(str(url.copy_with(userinfo=b"")), web, guard=lambda *_: True, headers=headers, redirects=False)
    if reply.status != 200:
        raise ToolError(
            f"{web.search} answered HTTP {reply.status}.{_REMEDIES.get((str(web.search), reply.status), '')}"
        )
    return json.loads(reply.body)


def _line(text: object) -> str:
    return " ".join(html.unescape(str(text or "")).split())[:_EXTRACT_CHARS]
