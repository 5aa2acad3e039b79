"""Which passages a place means, as a model or a person types it, and which places a document has."""

import re
from collections.abc import Iterator

from fleet.documents.document import Document, significant
from fleet.documents.formats.prose import title_of
from fleet.documents.places import counted, span

_OUTLINE_CHARS = 2500
_NUMBERS = re.compile(r"(.*?)((?:\d+(?: ?(?:-|–|to) ?\d+)?(?:, ?| and )?)+)")


def select(document: Document, place: str) -> list[int]:
    """Indexes of passages, in order. Empty if there is no such place."""
    wanted = re.sub(r"^pp?\.? ?(?=\d)", "page ", " ".join(place.casefold().strip("[] ").split()))
    if found := _named(document, wanted) or _counted(document, wanted):
        return found
    first, to, last = wanted.partition(" to ")
    if to and (start := select(document, first)) and (end := select(document, last)) and start[0] <= end[-1]:
        return list(range(start[0], end[-1] + 1))
    return _under_heading(document, wanted)


def _named(document: Document, wanted: str) -> list[int]:
    """A clause holds its subclauses, a sheet its rows, and a section its subsections."""
    bare = re.sub(r"^(?:clause|section|sheet|attachment) ", "", wanted).strip('".')
    kinds = [] if bare.isdecimal() and bare == wanted and document.pages else ["clause", "sheet", "attachment"]
    names = (wanted, *(f"{kind} {bare}" for kind in kinds), f'section "{bare}"')
    inside = tuple(name + mark for name in names for mark in ("," if name.startswith("sheet") else ".,"))
    places = (each.place.casefold() for each in document.passages)
    found = {index for index, place in enumerate(places) if place in names or place.startswith(inside)}
    if not document.pages:
        found.update(*(_section(document, index) for index in found if not document.passages[index].part))
    return sorted(found)


def _counted(document: Document, wanted: str) -> list[int]:
    if not (match := _NUMBERS.fullmatch(wanted)):
        return []
    unit = significant(match[1] or ("page" if document.pages else "slide")).removesuffix("s")
    spans = [re.findall(r"\d{1,12}", each) for each in re.split(",|and", match[2])]
    bounds = [(int(ends[0]), int(ends[-1])) for ends in spans if ends]

    def is_meant(place: str) -> bool:
        clause = re.match(r"(clause) (\d+)", place)
        count = (clause[1], int(clause[2]), int(clause[2])) if clause else counted(place)
        if not count or not significant(count[0]).endswith(unit):
            return False
        return any(low <= count[2] and count[1] <= high for low, high in bounds)

    return [index for index, each in enumerate(document.passages) if is_meant(each.place)]


def _under_heading(document: Document, wanted: str) -> list[int]:
    words = significant(re.sub(r"^(?:clause|section|heading) ", "", wanted))
    titles = [
        (index, significant(title)) for index, each in enumerate(document.passages) if (title := title_of(each.text))
    ]
    # A heading's own number may be left out.
    found = [index for index, title in titles if words in (title, title.lstrip("0123456789."))]
    found = found or [index for index, title in titles if words and words in title and not counted(wanted)][:1]
    return sorted({index for start in found for index in _section(document, start)})


def _section(document: Document, start: int) -> Iterator[int]:
    """From a heading to the next one of its rank."""
    passages = document.passages
    yield start
    if title_of(passages[start].text):
        rank = passages[start].text.index(" ")
        for index in range(start + 1, len(passages)):
            if title_of(passages[index].text) and passages[index].text.index(" ") <= rank:
                return
            yield index


def outline(document: Document) -> str:
    """A long one is thinned evenly, so that it still reaches the end."""
    # Without headings, the first words of each page do.
    starts = {each.part or each.spot: each.text[:60].split("\n")[0] for each in reversed(document.passages)}
    entries = document.outline or list(starts.items())[::-1]
    lines = [place if title and title in place else f"{place}: {title}".rstrip(": ") for place, title in entries]
    step = sum(len(line) + 1 for line in lines) // _OUTLINE_CHARS + 1
    thinned = f", with one entry in {step}" if step > 1 else ""
    extent = span(document.passages[0].place, document.passages[-1].place) if document.passages else "nothing"
    return "\n".join([f"[Outline of {extent}{thinned}]", *lines[::step], "[End of the outline]"])
