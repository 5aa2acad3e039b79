"""PDF, HTML and .docx as text."""

import io
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from fleet.tools.definition import ToolError

MAX_FILE_BYTES = 50_000_000
MAX_MARKUP_BYTES = 20_000_000
MAX_TEXT_CHARS = 5_000_000
# Stands for a page that is blank or a picture, so that it is not taken for read.
NO_TEXT = "[This page is unread: it has no text, and may be a scan.]"
_OLE_CONTAINER = b"\xd0\xcf\x11\xe0"


@dataclass(frozen=True)
class Document:
    pages: list[str]
    # Whether `pages` are the file's own. A format that has none gives its whole text as one.
    paged: bool


class Unread(ToolError):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"{name} is unread: {cause}.")
        self.cause = cause


class _Unreadable(Exception):
    pass


def read_document(path: Path) -> Document | None:
    """None when the suffix is not a document's. Raises `Unread`."""
    if path.suffix.lower() not in _READERS:
        return None
    try:
        status = path.stat()
        if status.st_size > MAX_FILE_BYTES:
            raise Unread(path.name, f"it is larger than {MAX_FILE_BYTES:,} bytes")
        return _read_version(path, (status.st_ino, status.st_size, status.st_ctime_ns))
    except OSError as error:
        raise Unread(path.name, str(error.strerror).lower()) from None


@lru_cache(maxsize=64)
def _read_version(path: Path, version: tuple[int, ...]) -> Document:
    """Cached, since a model searches a file and then reads it page by page."""
    return parse_document(path.read_bytes(), suffix=path.suffix.lower(), name=path.name)


def parse_document(data: bytes, *, suffix: str, name: str) -> Document:
    try:
        return _READERS[suffix](data)
    except _Unreadable as error:
        raise Unread(name, str(error)) from None
    except ImportError:
        raise Unread(name, f"reading {suffix} needs the `documents` extra of celery-fleet") from None
    except Exception as error:  # Parsers meet a damaged file with errors of every type.
        raise Unread(name, f"it is damaged, or is not a {suffix} file ({type(error).__name__})") from None


def _read_pdf(data: bytes) -> Document:
    import pypdf

    reader = pypdf.PdfReader(io.BytesIO(data))
    # A PDF that only restricts printing or copying opens with the empty password.
    if reader.is_encrypted and not reader.decrypt(""):
        raise _Unreadable("it is encrypted with a password")
    pages, length = [], 0
    for page in reader.pages:
        # A font's map may yield half of a surrogate pair, which no JSON encoder downstream takes.
        pages.append(page.extract_text().strip().encode(errors="replace").decode())
        length += len(pages[-1])
        if length > MAX_TEXT_CHARS:
            raise _Unreadable(f"its text is longer than {MAX_TEXT_CHARS:,} characters")
    if not length:
        raise _Unreadable("it has no text, and may be a scan that needs OCR")
    return Document([page or NO_TEXT for page in pages], paged=True)


def _read_docx(data: bytes) -> Document:
    import mammoth

    if data.startswith(_OLE_CONTAINER):
        raise _Unreadable("it is encrypted with a password, or is in the old .doc format")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        markup = sum(part.file_size for part in archive.infolist() if "/media/" not in part.filename)
    if markup > MAX_MARKUP_BYTES:
        raise _Unreadable(f"it unpacks to more than {MAX_MARKUP_BYTES:,} bytes")
    converted = mammoth.convert_to_html(io.BytesIO(data), convert_image=lambda image: [])
    return _read_html(converted.value)


def as_markdown(markup: bytes | str) -> str:
    """Bytes are decoded as the page declares."""
    from markdownify import markdownify

    return markdownify(
        markup,  # type: ignore[arg-type]
        heading_style="atx",
        strip=["img", "b", "strong", "i", "em"],
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
        sup_symbol="^",
    ).strip()


def _read_html(markup: bytes | str) -> Document:
    if len(markup) > MAX_MARKUP_BYTES:
        raise _Unreadable(f"it is larger than {MAX_MARKUP_BYTES:,} bytes")
    text = as_markdown(markup)
    if not text:
        raise _Unreadable("it has no text")
    if "\0" in text:
        raise _Unreadable("it is a binary file")
    return Document([text], paged=False)


_READERS: dict[str, Callable[[bytes], Document]] = {
    ".pdf": _read_pdf,
    ".docx": _read_docx,
    ".html": _read_html,
    ".htm": _read_html,
    ".xhtml": _read_html,
}
