import gzip
import json
import os
import socket
import ssl
import struct
import subprocess
import sys
import time
from urllib.parse import parse_qs, urlsplit

import pytest
import trustme

from fleet.settings import Settings
from fleet.tools.definition import ToolError
from fleet.tools.web import describe_web, download, web_tools
from tests.support.interrupts import Cancellable
from tests.support.servers import free_port
from tests.support.waiting import wait_until
from tests.tools.services.samples import pdf, word
from tests.tools.services.site import Site

SENTENCE = "Acme sold 4,200 anvils in March, which is more than in any month since the firm was founded. "
ARTICLE = f"""<html><head><title>Anvil news</title><script>track()</script></head><body>
<nav><a href="/login">Sign in</a></nav>
<article><h1>Sales</h1><p>{SENTENCE * 3}See <a href="/more">the details</a>.</p><p>{SENTENCE[::-1] * 2}</p></article>
<footer>Cookie policy</footer></body></html>"""


def tools(**web):
    return {tool.name: tool for tool in web_tools(Settings(web=web))}


def fetch(site, url, **web):
    return tools(allow=[site.host], **web)["fetch_url"](url)


def test_a_page_gives_its_main_text_and_its_final_url(site):
    page = site.serve("/news", ARTICLE)
    result = fetch(site, site.serve("/old", status=301, location="news#top"))
    assert result.sources == (page,)
    assert result.text.startswith(f"Source: {page}\n\nTitle: Anvil news")
    assert "4,200 anvils" in result.text
    assert f"{site.url}/more" in result.text
    assert not any(noise in result.text for noise in ("Sign in", "Cookie policy", "track()"))


@pytest.mark.parametrize(
    ("body", "type", "expected"),
    [
        ("<p>Price: 40</p>", "text/html", "Price: 40"),
        ("Price: 40", "text/html", "Price: 40"),
        ("<html><h1>Index</h1><ul><li><a href='/a'>Acme</a></li></ul>", "text/html", "[Acme](http://127.0.0.1:"),
        ("<html><body><h1>Acme</h1><table><tr><td>Team</td><td>40</td></tr></table>", "text/html", "| Team | 40 |"),
        ("<!doctype html><!-- " + "x" * 80 + " --><html><title>T</title><p>Price: 40", "text/html", "Price: 40"),
        ("<p>铁砧的价格是四十元</p>".encode("gbk"), "text/html; charset=GBK", "铁砧的价格是四十元"),
        ("<html><meta charset=gbk><p>铁砧的价格是四十元</p>".encode("gbk"), "text/html", "铁砧的价格是四十元"),
        ("<p>café</p>", "text/html; charset=nonsense", "café"),
        ('{"a": "<b>"}', "application/json", '{"a": "<b>"}'),
        (pdf("one", "two"), "application/octet-stream", "[page 2]\ntwo"),
        (word("Hello"), "application/vnd.openxmlformats-officedocument.wordprocessingml.document", "Hello"),
    ],
    ids=range(11),
)
def test_what_servers_really_send_is_read(site, body, type, expected):
    assert expected in fetch(site, site.serve("/页 面", body, type=type)).text


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        ({"status": 404}, "HTTP 404"),
        ({"body": b"\x89PNG", "type": "image/png"}, "unread: it is a binary file"),
        ({"body": "<html><body><script>draw()</script></body></html>"}, "unread: it has no text"),
        ({"body": pdf(""), "type": "application/pdf"}, "unread: it has no text"),
        ({"status": 302, "location": "/page"}, "redirects more than"),
        ({"status": 302, "location": "file:///nothing"}, "only full http and https"),
        ({"body": gzip.compress(gzip.compress(b"text")), "content_encoding": "gzip, gzip"}, "more than once"),
        ({"body": "not gzip", "content_encoding": "gzip"}, "Cannot fetch"),
        (
            {"body": lambda handler: handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nhalf")},
            "complete message",
        ),
    ],
)
def test_a_page_that_cannot_be_read_says_why(site, page, cause):
    with pytest.raises(ToolError, match=cause):
        fetch(site, site.serve("/page", **page))


@pytest.mark.parametrize(
    "url", ["", "{host}/page", "http://", "http://u:p@{host}/", "http://{host}/\r\nX: y", "http://[x"]
)
def test_a_malformed_url_is_refused(site, url):
    with pytest.raises(ToolError, match="Cannot fetch"):
        fetch(site, url.format(host=site.host))
    assert not site.requests


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "localhost", "127.1", "2130706433", "0x7f.1", "0177.0.0.1", "[::ffff:127.0.0.1]"]
)
def test_loopback_is_refused_however_it_is_spelt(site, host):
    with pytest.raises(ToolError, match=r"not a public address|not a valid URL"):
        tools()["fetch_url"](f"http://{host}:{site.port}/")
    assert not site.requests


def test_a_redirect_is_judged_like_the_first_url(site, other_site):
    url = site.serve("/", status=302, location=other_site.serve("/secret", "secret"))
    with pytest.raises(ToolError, match="not a public address"):
        fetch(site, url)
    assert (len(site.requests), len(other_site.requests)) == (1, 0)


@pytest.fixture
def tls(monkeypatch):
    """A server's side, which the web tools trust."""
    authority, server, trust = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("wiki.test", "127.0.0.1").configure_cert(server)
    authority.configure_trust(trust)
    monkeypatch.setattr(download, "_tls", lambda: trust)
    return server


def test_the_name_is_resolved_once_and_the_certificate_is_checked_against_it(tls, monkeypatch):
    asked, resolve = [], socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *a, **k: asked.append(host) or resolve("127.0.0.1", *a, **k)
    )
    with Site(tls) as site:
        site.serve("/", "inside")
        assert "inside" in fetch(site, f"https://wiki.test:{site.port}/").text
        assert asked == ["wiki.test", "127.0.0.1"]
        assert site.requests[0].headers["Host"] == f"wiki.test:{site.port}"
        with pytest.raises(ToolError, match="certificate"):
            fetch(site, f"https://other.test:{site.port}/")


def test_a_proxy_from_the_environment_is_not_used(site, other_site, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "" if name.lower() == "no_proxy" else other_site.url)
    assert "direct" in fetch(site, site.serve("/", "direct")).text
    assert not other_site.requests


def endless(head, piece, pause):
    def write(handler):
        handler.wfile.write(head)
        while True:
            handler.wfile.write(piece)
            time.sleep(pause)

    return write


@pytest.mark.parametrize(
    "page",
    [
        {"body": b"a" * 50_001},
        {"body": gzip.compress(b"a" * 5_000_000), "content_encoding": "gzip"},
        {"body": endless(b"HTTP/1.1 200 OK\r\n\r\n", b"a" * 10_000, 0)},
    ],
)
def test_size_is_limited_also_after_decompression(site, page):
    with pytest.raises(ToolError, match="larger than 50,000 bytes"):
        fetch(site, site.serve("/", **page), max_bytes=50_000)


@pytest.mark.parametrize("head", [b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_a_server_that_dribbles_meets_the_time_limit(site, head):
    with pytest.raises(ToolError, match=r"longer than 0\.2 seconds"):
        fetch(site, site.serve("/", endless(head, b"a", 0.02)), timeout=0.2)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_page_of_no_stated_length_that_ends_in_a_reset_is_not_taken_for_whole(tls, scheme):
    def reset(handler):
        handler.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or the reset overtakes the text
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n\r\nThe first half")
        handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        os.close(handler.connection.detach())

    with Site(tls if scheme == "https" else None) as site:
        site.serve("/", reset)
        with pytest.raises(ToolError, match="reset"):
            fetch(site, f"{scheme}://{site.host}/")


def test_cancelling_a_step_hangs_up_its_download(site):
    hung_up = []
    url = site.serve("/", lambda handler: hung_up.append(handler.rfile.read()))
    call = Cancellable(fetch, site, url, timeout=0)
    wait_until(lambda: site.requests)
    assert call.cancel()
    wait_until(lambda: hung_up)


def test_a_hosts_next_address_is_tried_when_the_first_refuses(site, monkeypatch):
    resolve = socket.getaddrinfo

    def two_addresses(host, port, *arguments, **options):
        if host == "127.0.0.2":
            raise ConnectionRefusedError
        hosts = ["127.0.0.2", "127.0.0.1"] if host == "wiki.test" else ["127.0.0.1"]
        return [entry for each in hosts for entry in resolve(each, port, *arguments, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", two_addresses)
    site.serve("/", "second")
    assert "second" in tools(allow=["wiki.test"])["fetch_url"](f"http://wiki.test:{site.port}/").text


def test_a_handshake_that_is_never_answered_meets_the_time_limit():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(ToolError, match=r"longer than 0\.2 seconds"):
        tools(allow=["127.0.0.1"], timeout=0.2)["fetch_url"](f"https://127.0.0.1:{silent.getsockname()[1]}/")


def test_a_closed_port_is_a_tool_error():
    host = f"127.0.0.1:{free_port()}"
    with pytest.raises(ToolError, match="refused"):
        tools(allow=[host])["fetch_url"](f"http://{host}/")


def test_a_role_has_only_the_tools_that_can_work(monkeypatch):
    monkeypatch.delenv("BRAVE_API_KEY", raising=False)
    assert list(tools()) == list(tools(search="brave")) == ["fetch_url"]
    assert "BRAVE_API_KEY" in describe_web(Settings(web={"search": "brave"}))
    monkeypatch.setenv("BRAVE_API_KEY", "key")
    monkeypatch.setitem(sys.modules, "trafilatura", None)
    assert list(tools(search="brave")) == ["web_search"]
    assert "`web` extra" in describe_web(Settings())


def test_searxng_results_keep_their_urls(site):
    hit = {"url": "https://a.example/1", "title": "铁砧", "content": "Heavy &amp;\ncheap"}
    site.serve("/searx/search", json.dumps({"results": [hit, hit, {"url": "javascript:x"}, {"url": None}]}))
    result = tools(search="searxng", search_url=f"http://me:pw@{site.host}/searx/")["web_search"]("铁砧 & q=1")
    assert result.sources == ("https://a.example/1",)
    assert result.text == "1. 铁砧\nhttps://a.example/1\nHeavy & cheap"
    assert parse_qs(urlsplit(site.requests[0].path).query) == {"q": ["铁砧 & q=1"], "format": ["json"]}
    assert site.requests[0].headers["Authorization"] == "Basic bWU6cHc="


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        ({"status": 403}, r"search\.formats"),
        ({"body": "<html>"}, "not searxng's JSON"),
        ({"body": '{"results": [], "unresponsive_engines": [["a", "timeout"]]}'}, "did not answer"),
    ],
)
def test_a_failed_search_is_not_taken_for_an_empty_one(site, page, cause):
    with pytest.raises(ToolError, match=cause):
        tools(search="searxng", search_url=site.serve("/search", **page))["web_search"]("anvils")


def test_the_search_key_goes_to_the_engine_and_nowhere_else(site, other_site, monkeypatch):
    monkeypatch.setenv("BRAVE_API_KEY", "sesame-123\n")
    hit = {"url": "https://a.example/?k=sesame-123", "title": "T", "description": "for sesame-123"}
    search = tools(search="brave", search_url=site.serve("/", json.dumps({"web": {"results": [hit]}})))["web_search"]
    result = search("anvils")
    assert site.requests[0].headers["X-Subscription-Token"] == "sesame-123"
    assert result.sources == ("https://a.example/?k=[key]",)
    assert "sesame" not in result.text
    site.serve("/", status=302, location=other_site.url)
    with pytest.raises(ToolError, match="HTTP 302"):
        search("anvils")
    assert not other_site.requests


AT_ONCE = """
import sys
from fleet.settings import Role, Settings
from fleet.tools.toolbox import Toolbox
from fleet.threads.pool import at_once
box = Toolbox(Settings(web={"allow": ["localhost"]}))
tool = box.for_role(Role("r", tools=["fetch_url"]))["fetch_url"]
assert not {"trafilatura", "httpx2", "lxml"} & set(sys.modules)
results = at_once([lambda: box.call(tool, {"url": sys.argv[1]}, None)] * 20, most=20)
print([result.text for result in results if "4,200 anvils" not in result.text])
"""


def test_many_threads_fetch_at_once_and_nothing_heavy_loads_before(site):
    site.serve("/", ARTICLE)
    command = [sys.executable, "-c", AT_ONCE, f"http://localhost:{site.port}/"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[]\n", "")
