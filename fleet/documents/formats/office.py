"""Word, PowerPoint, RTF and their kin, through anydoc. Its hosted mode is never used."""

import io
import re
import zipfile
from collections.abc import Iterable

import anydoc

from fleet.documents.document import Document, Passage, Unreadable
from fleet.documents.formats import ENCRYPTED, OLE, opendocument, rtf, sheets, word
from fleet.documents.formats.blocks import text_blocks
from fleet.documents.formats.package import Package, enclose, text_of
from fleet.documents.formats.prose import placed, title_of
from fleet.documents.places import ranges

_PICTURE = re.compile(r"\[picture, not shown[^\]]*\]")
_RAISED_TAG = re.compile(rb"<sup\b[^>]*(?<!/)>|(?=</sup>)")
_OLD_FORMAT = "[In this old format, page headers and comments may be left out, and raised text is not marked.]"


def convert(data: bytes) -> Document:
    try:
        return _convert(data)
    except anydoc.EncryptedError:
        raise Unreadable(ENCRYPTED) from None
    except anydoc.ResourceLimitError as error:
        raise Unreadable(f"it is too large or too complex ({error.limit})") from None


def _convert(data: bytes) -> Document:
    if data.startswith(OLE) and "EncryptedPackage".encode("utf-16-le") in data:
        raise Unreadable(ENCRYPTED)
    package = Package(data) if data.startswith(b"PK") else None
    if package and b"encryption-data" in package.parts.get("META-INF/manifest.xml", b""):
        raise Unreadable(ENCRYPTED)
    kind = anydoc.format_from_bytes(data)
    if kind in ("xlsx", "ods"):
        return sheets.convert(data, package)
    if package and kind == "pptx":
        return _slides(package)
    margins = [Passage(_OLD_FORMAT, "end")] if kind in ("doc", "ppt") else []
    if kind == "rtf":
        blocks, margins = rtf.apart_from_margins(text_blocks(anydoc.to_document(rtf.prepare(data), kind)))
    else:
        if package and kind in _PREPARERS:
            margins, data = _PREPARERS[kind](package), package.zipped()
        blocks = text_blocks(anydoc.to_document(data, kind))
    passages, outline = placed(blocks)
    if _only_pictures(each.text for each in passages):
        raise Unreadable("it has pictures and no text. Save it as a PDF, whose pages a model can be shown")
    gaps = ["it is damaged or cut short"] if kind == "rtf" and rtf.is_cut_short(data) else []
    if package and kind == "docx" and package.related(package.main, "aFChunk"):
        gaps.append("it holds another document, which is not read. Save it again in Word")
    return Document(
        [*passages, *margins, *(Passage(f"[Unread: {gap}.]", "end") for gap in gaps)], gaps=gaps, outline=outline
    )


def _only_pictures(blocks: Iterable[str]) -> bool:
    rest, pictures = _PICTURE.subn("", "".join(blocks))
    return bool(pictures) and not rest.strip()


def _prepare_book(package: Package) -> list[Passage]:
    for name, data in package.parts.items():
        if name.endswith(("html", ".htm", ".xml")):
            package.parts[name] = _RAISED_TAG.sub(rb"\g<0>^", data)
    return []


_PREPARERS = {"docx": word.prepare, "odt": opendocument.prepare, "odp": opendocument.prepare, "epub": _prepare_book}


def _slides(package: Package) -> Document:
    """anydoc does not say where a slide ends, so it is given one at a time."""
    main = package.main
    root = package.xml(main)
    [listing] = root.iter("{*}sldIdLst")
    slides = [(entry, package.part_of(main, entry)) for entry in listing]
    notes = {part: _prepare_slide(package, part) for _, part in slides}
    # The pictures are not needed, and would be copied for each slide.
    package.parts |= {name: data[:64] for name, data in package.parts.items() if "/media/" in name and data[:1] != b"<"}
    rest = package.zipped(without=main)
    document = Document([])
    damaged, pictures = [], []
    for number, (entry, part) in enumerate(slides, 1):
        listing[:] = [entry]
        package.put(main, root)
        with zipfile.ZipFile(file := io.BytesIO(rest), "a") as archive:
            archive.writestr(main, package.parts[main])
        try:
            blocks = text_blocks(anydoc.to_document(file.getvalue(), "pptx"))
        except (anydoc.MalformedError, anydoc.MissingPartError):
            blocks = ["[Unread: this slide is damaged.]"]
            damaged.append(number)
        pictures += [number] * _only_pictures(blocks)
        blocks = [re.sub("^> ", "Speaker's notes: ", block) for block in [*blocks, *notes[part]]]
        document.passages.extend(Passage(block, f"slide {number}") for block in blocks or ["[This slide has no text.]"])
        document.outline.extend([(f"slide {number}", title) for block in blocks if (title := title_of(block))][:1])
    document.gaps.extend([f"it is damaged at {ranges('slide', damaged)}"] if damaged else [])
    document.gaps.extend([f"there are only pictures on {ranges('slide', pictures)}"] if pictures else [])
    if len(damaged) + len(pictures) == len(slides) > 0:
        raise Unreadable(document.unread)
    return document


def _prepare_slide(package: Package, part: str) -> list[str]:
    """Marks raised text. Gives what there is to say besides the slide's own text."""
    try:
        root = package.xml(part)
    except (KeyError, SyntaxError):
        return []
    for style in root.iter("{*}rPr"):
        if re.match("[1-9]", style.get("baseline", "")):
            enclose(style.getparent(), "^", "^")
    notes = ["[This slide is hidden in the show.]"] if root.attrib.pop("show", "1") in ("0", "false") else []
    package.put(part, root)
    comments = (each for name in package.related(part, "comments") for each in package.xml(name).iter("{*}cm"))
    return notes + [f"[Comment: {each.findtext('{*}text') or text_of(each)}]" for each in comments]
