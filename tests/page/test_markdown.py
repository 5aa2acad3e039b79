import pytest

from fleet.page import charts
from fleet.page.markdown import render_markdown


def render(text, files=None):
    files = files or {}
    return render_markdown(text, charts.Charts(files, files.__getitem__), {"a": "task-1"})


@pytest.mark.parametrize(
    "address",
    [
        "javascript:alert(1)",
        "JaVa&#115;cript:x",
        "data:text/html,x",
        "file:///notes.txt",
        "//example.test",
        "ssh://x",
        "a.txt",
    ],
)
def test_only_links_to_the_web_or_to_mail_are_links(address):
    assert "href" not in render(f"[text]({address}) <{address}> ![text]({address})")


def test_urls_and_citations_become_links_once():
    html = render("见 https://example.test/a?b=1&c=2。[a] [b] [see https://example.test](https://example.test/x)")

    assert html == (
        '<p>见 <a href="https://example.test/a?b=1&amp;c=2">https://example.test/a?b=1&amp;c=2</a>。'
        '<a class="cite" href="#task-1">[a]</a> [b] <a href="https://example.test/x">see https://example.test</a></p>\n'
    )


def test_only_the_runs_own_images_are_embedded():
    files = {"图 1.png": b"png", "notes.txt": b"text"}

    assert '<img src="data:image/png;base64,cG5n" alt="x">' in render("![x](<./图 1.png>)", files)
    assert "<img" not in render("![x](notes.txt) ![x](../a.png) ![x](https://example.test/a.png)", files)


def test_images_past_the_limit_are_named_and_left_out(monkeypatch):
    monkeypatch.setattr(charts, "MOST_BYTES", 5)
    files = {"a.png": b"1234", "b.png": b"1234", "c.png": b"1"}
    found = charts.Charts(files, files.__getitem__)

    assert list(found.embed_others(files)) == ["a.png", "c.png"]
    assert list(found.left_out) == ["b.png"]
