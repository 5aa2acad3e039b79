"""One run as a ZIP file. A change to this layout needs a new ARCHIVE_FORMAT, with a fixture.

`manifest.json` names the run and the Redis type of each of its keys. `keys/PART.jsonl` has one line for each element
of that key, as a list of words: a hash's field and value, a stream's id, fields and values, and so on. A word is text,
or `{"member": NAME}` for one that is long or is not text, which is then a file of its own under `values/`.
"""

import io
import json
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from fleet.errors import NewerFormat

ARCHIVE_FORMAT = 1
_MOST_INLINE_BYTES = 32_000
_SPOOL_BYTES = 8_000_000

# Bytes, or the name of the member that holds them.
Word = bytes | str


class Writer:
    def __init__(self, file: IO[bytes], run_id: str) -> None:
        self._zip = zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED)
        self._run_id = run_id
        self._types: dict[str, str] = {}
        self._values = 0

    def add(self, part: str, kind: str, elements: Iterable[Sequence[bytes]]) -> None:
        self._types[part] = kind
        # A ZIP file takes one member at a time, and the long words come in between.
        with SpooledTemporaryFile(_SPOOL_BYTES) as lines:
            for element in elements:
                lines.write(json.dumps([self._word(word) for word in element], ensure_ascii=False).encode() + b"\n")
            lines.seek(0)
            with self._zip.open(f"keys/{part}.jsonl", "w", force_zip64=True) as member:
                shutil.copyfileobj(lines, member)

    def finish(self) -> None:
        manifest = {"archive_format": ARCHIVE_FORMAT, "run_id": self._run_id, "keys": self._types}
        self._zip.writestr("manifest.json", json.dumps(manifest, indent=1))

    def close(self) -> None:
        self._zip.close()

    def _word(self, word: bytes) -> Any:
        if len(word) <= _MOST_INLINE_BYTES:
            with suppress(UnicodeDecodeError):
                return word.decode()
        self._values += 1
        self._zip.writestr(f"values/{self._values}", word)
        return {"member": f"values/{self._values}"}


class Reader:
    def __init__(self, file: IO[bytes], run_id: str) -> None:
        self._zip = zipfile.ZipFile(file)
        manifest = json.loads(self._zip.read("manifest.json"))
        if manifest["archive_format"] > ARCHIVE_FORMAT:
            raise NewerFormat(f"Run {run_id!r} was archived in a newer format. Upgrade celery-fleet to open it.")
        if manifest["run_id"] != run_id:
            raise ValueError(f"it holds the run {manifest['run_id']!r}")
        self.types: dict[str, str] = manifest["keys"]

    def size(self, part: str) -> int:
        return self._zip.getinfo(f"keys/{part}.jsonl").file_size

    def elements(self, part: str) -> Iterator[list[Word]]:
        with io.TextIOWrapper(self._zip.open(f"keys/{part}.jsonl"), "utf-8", newline="\n") as lines:
            for line in lines:
                yield [word.encode() if isinstance(word, str) else word["member"] for word in json.loads(line)]

    def whole(self, word: Word) -> bytes:
        return word if isinstance(word, bytes) else self._zip.read(word)
