import io
import sys
import zipfile

import pytest
from reportlab.lib.pdfencrypt import StandardEncryption

from fleet.files.guard import Refused
from fleet.tools import search
from fleet.tools.definition import ToolError
from fleet.tools.documents import NO_TEXT, read_document
from fleet.tools.search import search_files
from tests.services.samples import pdf, word


def read(folder, name, data):
    (folder / name).write_bytes(data)
    return read_document(folder / name)


def bomb():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("word/document.xml", b" " * 20_000_001)
    return file.getvalue()


def test_a_pdf_is_read_by_page(folder):
    document = read(folder, "REPORT.PDF", pdf("First", "", "第三页"))
    assert (document.pages, document.paged) == (["First", NO_TEXT, "第三页"], True)


def test_a_pdf_that_only_restricts_copying_is_read(folder):
    assert read(folder, "a.pdf", pdf("Open", encrypt=StandardEncryption("", "owner", canCopy=0))).pages == ["Open"]


def test_a_docx_keeps_its_tables_in_place(folder):
    [text] = read(folder, "a.docx", word("Before", [["Item", "Price"], ["铁砧", "40"]], "After")).pages
    assert text == "Before\n\n| Item | Price |\n| --- | --- |\n| 铁砧 | 40 |\n\nAfter"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_html_is_read_whole_in_the_encoding_that_it_declares(folder, encoding):
    markup = (
        f"<meta charset={encoding}><style>p{{}}</style><script>x()</script><p>价<b>格</b> a_b</p><footer>End</footer>"
    )
    assert read(folder, "a.html", markup.encode(encoding)).pages == ["价格 a_b\n\nEnd"]


def test_other_files_are_not_documents_and_a_changed_one_is_read_again(folder):
    assert read(folder, "a.txt", b"text") is None
    assert read(folder, "a.html", b"old").pages + read(folder, "a.html", b"newer").pages == ["old", "newer"]


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("scan.pdf", lambda: pdf("", ""), "no text"),
        ("locked.pdf", lambda: pdf("anvil", encrypt="password"), "encrypted"),
        ("cut.pdf", lambda: pdf("anvil")[:300], "damaged"),
        ("empty.pdf", bytes, "damaged"),
        ("fake.docx", lambda: b"anvil", "damaged"),
        ("locked.docx", lambda: b"\xd0\xcf\x11\xe0", "encrypted"),
        ("bomb.docx", bomb, "unpacks to more"),
        ("blank.html", lambda: b"<script>anvil()</script>", "no text"),
    ],
)
def test_a_document_that_cannot_be_read_is_named_also_by_a_search(folder, context, name, make, cause):
    with pytest.raises(ToolError, match=f"{name} is unread: .*{cause}"):
        read(folder, name, make())
    unread = search_files("anvil", context).text.partition("Unread, so not searched:\n")[2]
    assert unread.startswith(f"- {name}: ")
    assert cause in unread


def test_without_the_extra_a_document_is_unread(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdf", None)
    with pytest.raises(ToolError, match="`documents` extra"):
        read(folder, "a.pdf", pdf("text"))


def test_a_search_cites_file_and_page_best_first(folder, context):
    (folder / "deep").mkdir()
    (folder / "deep/terms.pdf").write_bytes(pdf("Welcome", "", "Our refund\npolicy is 30 days."))
    (folder / "notes.txt").write_bytes(("x" * 499 + "\r\nRefunds are rare.\r\n").encode("utf-16"))
    (folder / "memo.docx").write_bytes(word("Nothing here"))
    (folder / "logo.png").write_bytes(b"\x89PNG\0refund")
    (folder / "core").write_bytes(b"ELF refund\0\0\0")
    text = search_files("what are the refund policies?", context).text
    places = [line for line in text.splitlines() if line.startswith("[")]
    assert places == ["[deep/terms.pdf, page 3]", "[notes.txt, line 2]"]
    for unread in ("logo.png: it is a binary file", "core: it is a binary file", "deep/terms.pdf, page 2: no text"):
        assert f"- {unread}" in text
    assert "notes.txt" not in search_files("refund", context, "deep/terms.pdf").text


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("退款政策是什么", "本公司的退\n款政\n策：三十天内。"),
        ("茶", "喝茶"),
        ("iphone 价格", "ｉＰｈｏｎｅ的售价"),
        ("1200", "costs 1,200 euros"),
        ("a.*(", "x = a.*(b)"),
        ("companies", "one company"),
        ("needle in hay", "x" * 495 + " needle " + "y" * 2000),
    ],
)
def test_a_search_finds_words_as_people_write_them(folder, context, query, text):
    (folder / "a.txt").write_text(text)
    (folder / "b.txt").write_text("天气很好 fine weather 1300")
    found = search_files(query, context).text
    assert "[a.txt, line" in found
    assert "b.txt" not in found


def test_a_search_is_bounded_and_says_so(folder, context, monkeypatch):
    monkeypatch.setattr(search, "MAX_FILES", 3)
    for number in range(5):
        (folder / f"{number}.log").write_text("an error occurred\n" * 2000)
    text = search_files("error", context).text
    assert len(text) < 8000
    assert all(f"[{number}.log, lines 1-" in text for number in range(3))
    assert "stopped at its limit, before 3.log" in text


def test_a_search_sees_nothing_that_the_workspace_hides(folder, context, tmp_path):
    (tmp_path / "outside.txt").write_text("password hunter2")
    (folder / "link.txt").symlink_to(tmp_path / "outside.txt")
    (folder / ".env").write_text("password hunter2")
    assert "hunter2" not in search_files("password", context).text
    for path in ("..", "link.txt", ".env", str(tmp_path), "missing"):
        with pytest.raises(Refused):
            search_files("password", context, path)
