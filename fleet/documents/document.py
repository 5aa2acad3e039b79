"""What every format is converted to."""

import re
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby, pairwise
from typing import TYPE_CHECKING, NamedTuple

from fleet.documents.places import counted, ranges, span
from fleet.errors import FleetError
from fleet.threads.once import per_instance

if TYPE_CHECKING:
    from fleet.text.quotations import QuotedText

# Stands for a page that is only a picture, so that it is not taken for read.
NO_TEXT = "[This page has no text, and may be a scan.]"
BLANK = "[This page is blank.]"
PICTURE = "[A picture, which has no text.]"
_ROWS_ABOVE_HEADINGS = 10
# All but letters, digits, and the signs that change what a number means.
_INSIGNIFICANT = re.compile(r"(?!(?<=\d)[.,]\d|(?<!\w)-\d|[%$€£¥])[\W_]")


class Unread(FleetError):
    """A file that exists, and of which nothing can be read."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"{name} is unread: {cause}.")
        self.name = name
        self.cause = cause


class Unreadable(Exception):
    """Raised with the cause by a converter, which does not know the file's name."""


class Passage(NamedTuple):
    """A paragraph, a table's row, or some lines."""

    text: str
    # What the text does not show by itself, so that it is marked where it changes: "page 3", "sheet Q1".
    part: str = ""
    # Where it is in that part: "row 7", "clause 2.2", "lines 10-14".
    spot: str = ""
    page: int | None = None

    @property
    def place(self) -> str:
        return f"{self.part}, {self.spot}" if self.part and self.spot else self.part or self.spot

    @property
    def is_row(self) -> bool:
        return self.text.startswith("|") and not self.spot.startswith("line")

    def lines(self) -> Iterator["Passage"]:
        """In a text file, each has its own number."""
        count = counted(self.spot) if self.spot.startswith("line") else None
        for index, line in enumerate(self.text.split("\n")):
            yield self._replace(text=line, spot=f"line {count[1] + index}" if count else self.spot)


@dataclass(frozen=True)
class Document:
    passages: list[Passage]
    # 0 for a format without fixed pages.
    pages: int = 0
    # The pages that are pictures of text, or may be.
    scanned: list[int] = field(default_factory=list)
    # Why anything else is missing.
    gaps: list[str] = field(default_factory=list)
    # A place and a title for each heading.
    outline: list[tuple[str, str]] = field(default_factory=list)

    @property
    def is_scan(self) -> bool:
        return bool(self.scanned) and all(each.text.startswith("[") for each in self.passages)

    @property
    def unread(self) -> str:
        """Why a part of the file is not in the text. Empty if all of it is."""
        return "; ".join([without_text(self.scanned, self.pages)] * bool(self.scanned) + self.gaps)

    @per_instance
    def text(self) -> str:
        return "".join(render(self.passages))

    def parts(self, max_chars: int) -> list[Passage]:
        """Whole places joined up to that size. A longer place is divided between its passages."""
        groups: list[list[Passage]] = []
        size = 0
        for piece in self._pieces(max_chars):
            length = sum(len(each.text) + 2 for each in piece)
            if not groups or size + length > max_chars:
                groups.append([])
                size = 0
            groups[-1] += piece
            size += length
        places = [span(group[0].place, group[-1].place) for group in groups]
        totals, seen, parts, start = Counter(places), Counter[str](), [], 0
        for place, group in zip(places, groups, strict=True):
            seen[place] += 1
            distinct = f"{place}, part {seen[place]}" if totals[place] > 1 else place
            text = self.headings_above(start) + "".join(render(group))
            parts.append(Passage(text, distinct, page=group[0].page))
            start += len(group)
        return parts

    def _pieces(self, max_chars: int) -> Iterator[list[Passage]]:
        for _, group in groupby(self.passages, lambda each: each.place):
            same = list(group)
            fits = sum(len(each.text) + 2 for each in same) <= max_chars
            yield from [same] if fits else ([each] for each in same)

    def headings_above(self, index: int) -> str:
        """A note of the column headings, for a reader who starts in the middle of a table."""
        passages, top = self.passages, self._table_tops[index]
        # A sheet often has a title above its headings.
        rows = (each.text for each in passages[top : min(index, top + _ROWS_ABOVE_HEADINGS)])
        fullest = max(rows, key=lambda row: sum(bool(cell.strip()) for cell in row.split("|")), default="")
        return f"[The table begins: {fullest[:1000]}]\n" if fullest else ""

    @per_instance
    def _table_tops(self) -> list[int]:
        tops = [0]
        for index, (above, each) in enumerate(pairwise(self.passages), 1):
            tops.append(tops[-1] if above.is_row and each.is_row and above.part == each.part else index)
        return tops

    def find(self, quote: str) -> list[Passage]:
        """The passage, or the line of a text file, in which each occurrence starts."""
        text, starts = self._quotable
        found: dict[Passage, None] = {}
        for at, _ in text.find_all(quote):
            index = bisect_right(starts, at) - 1
            passage = self.passages[index]
            if passage.spot.startswith("lines"):
                passage = list(passage.lines())[passage.text.count("\n", 0, at - starts[index])]
            found[passage] = None
        return list(found)

    @per_instance
    def _quotable(self) -> tuple["QuotedText", list[int]]:
        from fleet.text.quotations import QuotedText  # Slow to import, and no converter needs it.

        texts = [each.text for each in self.passages]
        return QuotedText("\n".join(texts)), [0, *accumulate(len(text) + 1 for text in texts)]


def significant(text: str) -> str:
    # A footnote's mark must not join the number before it.
    text = re.sub(r"\^\w{1,3}\^|\[\^\w+\]|</?(?:u|sup|sub|br)>|[⁰¹²³⁴-⁹]", "", text).replace("−", "-")
    return _INSIGNIFICANT.sub("", unicodedata.normalize("NFKD", text).casefold())


def render(passages: Sequence[Passage]) -> Iterator[str]:
    """Each passage as a model sees it, with what parts it from the one before."""
    last = None
    for each in passages:
        is_new = each.part != (last.part if last else "")
        is_close = last and not is_new and (each.spot.startswith("line") or (each.is_row and last.is_row))
        gap = "" if not last else "\n" if is_close else "\n\n"
        mark = f"[{each.part}]\n" if is_new and each.part else ""
        yield f"{gap}{mark}{each.spot}: {each.text}" if each.spot.startswith("row") else f"{gap}{mark}{each.text}"
        last = each


def without_text(pages: Sequence[int], total: int) -> str:
    if len(pages) == total:
        return "it has no text, and is a picture or a scan"
    return f"{ranges('page', pages)} of {total} {'have' if len(pages) > 1 else 'has'} no text, and may be scanned"
