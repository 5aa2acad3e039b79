"""Getting a file's text: from the machine's cache, or from a converter process."""

import functools
import importlib.util
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from fleet.documents import formats
from fleet.documents.cache import cache_folder, is_kept, trim
from fleet.documents.document import Document, Passage, Unread, Unreadable
from fleet.documents.formats import text
from fleet.files.disk import digest_on_disk
from fleet.files.entry import digest_of
from fleet.files.guard import FileRefused, open_regular
from fleet.posix import require_posix
from fleet.threads import cores
from fleet.threads.interrupts import holding, interruptible
from fleet.threads.once import PerProcess, once

if TYPE_CHECKING:
    from fleet.files.workspace import Workspace
    from fleet.settings import Settings

_LIBRARIES = ("anydoc", "chardet", "lxml", "markdownify", "pdf_inspector", "PIL", "pypdfium2", "python_calamine")
# The worker's own sys.path may hold the workspace, where a model can write, so it is not passed on.
# Neither package's __init__.py is run, and nothing is torn down: both would take longer than a small file does.
_BOOT = """
import os, sys, types
package, *paths = sys.argv[1:]
sys.path += paths
for name, folder in (("fleet", package), ("fleet.documents", package + "/documents")):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [folder]
from fleet.documents.converter import main
main()
os._exit(0)
"""
_TUNING = {
    # Idle threads would use up the limit on memory.
    "RAYON_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Else glibc hands the heap back after each page of a PDF, and getting it again takes a fifth of the time.
    "MALLOC_TOP_PAD_": str(8 << 20),
}
# A converter that waits for its turn is a process too, and a worker may have hundreds of items under way.
_places = PerProcess(lambda: threading.Semaphore(max(16, 2 * cores.count())))


def read_document(workspace: "Workspace", name: str) -> Document:
    """Raises `Unread`, or `FileRefused` for a name that is not a file of the workspace."""
    path = workspace.resolve(name)
    if path.is_dir():
        raise FileRefused(f"{name} is a folder.")
    return Library(workspace.settings).document(Source.at(path, workspace.name(path)))


def read_bytes(name: str, data: bytes, settings: "Settings", *, suffix: str | None = None) -> Document:
    """For a file that is in no workspace. Raises `Unread`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "file" + (Path(name).suffix[:20] if suffix is None else suffix))
        path.write_bytes(data)
        return Library(settings).document(Source.at(path, name))


@dataclass(frozen=True)
class Source:
    """One content of a file."""

    path: Path
    name: str
    digest: str
    is_text: bool

    @classmethod
    def at(cls, path: Path, name: str) -> "Source":
        with as_unread(name):
            is_text = is_plain_text(path)
            if path.stat().st_size > (most := formats.MAX_TEXT_CHARS if is_text else formats.MAX_FILE_BYTES):
                raise Unreadable(f"it is larger than {most:,} bytes")
            return cls(path, name, digest_on_disk(path) or "", is_text)

    @property
    def key(self) -> str:
        """Equal for files that have the same text."""
        suffix = self.path.suffix.lower()
        return digest_of(f"{self.digest} {suffix * (suffix in formats.SUFFIXES)} {_installation()[0]}".encode())


def is_plain_text(path: Path) -> bool:
    with open_regular(path) as file:
        return not formats.is_document(file.read(formats.HEAD_BYTES), path.suffix.lower())


@contextmanager
def as_unread(name: str) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise Unread(name, str(error)) from None
    except OSError as error:
        raise Unread(name, (error.strerror or str(error)).lower().rstrip(".")) from None


class Library:
    """The conversions of one machine."""

    def __init__(self, settings: "Settings") -> None:
        self.folder = cache_folder(settings.home)
        self.limits = settings.files
        self._fault = ""

    def document(self, source: Source) -> Document:
        self.convert([source])
        return self.converted(source)

    def converted(self, source: Source) -> Document:
        if source.is_text:
            with as_unread(source.name), open_regular(source.path) as file:
                return text.convert(file.read(formats.MAX_TEXT_CHARS))
        stored = json.loads(self._load(source, 0))
        passages, outline = map(Passage._make, stored.pop("passages")), map(tuple, stored.pop("outline"))
        return Document(list(passages), outline=list(outline), **stored)

    def pictures(self, source: Source, pages: Sequence[int]) -> list[bytes]:
        """Pages of a PDF or of an image file, as PNG or JPEG of a size that models take."""
        self._run([(source, page) for page in pages], math.inf)
        return [self._load(source, page) for page in pages]

    def convert(self, sources: Sequence[Source], *, deadline: float = math.inf) -> None:
        """No conversion starts after `deadline`, which is a `time.time()`."""
        self._run([(source, 0) for source in sources if not source.is_text], deadline)

    def is_converted(self, source: Source) -> bool:
        return source.is_text or self._entry(source, 0).exists()

    def version(self, source: Source) -> str:
        """Changes with anything that could change the file's text."""
        return self._entry(source, 0).stem

    def trim(self) -> None:
        trim(self.folder, self.limits.cache_mb * 1e6)

    def _entry(self, source: Source, page: int) -> Path:
        # A refusal is kept too, and higher limits may lift it.
        limits = f"{self.limits.convert_seconds}s-{self.limits.convert_memory_mb}mb"
        return self.folder / f"{source.key}-{limits}{f'-{page}.picture' if page else '.json'}"

    def _load(self, source: Source, page: int) -> bytes:
        try:
            data = self._entry(source, page).read_bytes()
        except FileNotFoundError:
            raise Unread(source.name, self._fault or "it changed meanwhile, or its conversion was stopped") from None
        if data.startswith(b'{"cause"'):
            raise Unread(source.name, json.loads(data)["cause"])
        return data

    def _run(self, wanted: list[tuple[Source, int]], deadline: float) -> None:
        jobs = [
            {
                "entry": str(entry),
                "path": str(each.path),
                "suffix": each.path.suffix.lower(),
                "digest": each.digest,
                "page": page,
            }
            for each, page in wanted
            if not is_kept(entry := self._entry(each, page))
        ]
        if not jobs:
            return
        limits = {"seconds": self.limits.convert_seconds, "memory_mb": self.limits.convert_memory_mb}
        order = json.dumps({"jobs": jobs, "deadline": deadline, **limits}).encode()
        with holding(_places()), ExitStack() as stack:
            errors = stack.enter_context(tempfile.TemporaryFile())
            count = min(cores.count(), 4, math.ceil(len(jobs) / 4))
            processes = [stack.enter_context(_converter(order, errors.fileno())) for _ in range(count)]
            if any([process.wait() for process in processes]):  # noqa: C419
                errors.seek(0)
                lines = errors.read().decode(errors="replace").splitlines() or ["it was killed"]
                self._fault = f"the converter failed on this worker ({lines[-1][:200]})"
        self.trim()


@contextmanager
def _converter(order: bytes, errors: int) -> Iterator["subprocess.Popen[bytes]"]:
    require_posix("Reading documents")
    with tempfile.TemporaryFile() as asked:
        asked.write(order)
        asked.seek(0)
        process = subprocess.Popen(
            [sys.executable, "-I", "-c", _BOOT, str(Path(__file__).parents[1]), *_installation()[1]],
            stdin=asked,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            # No keys, since the parsers meet files from anywhere.
            env={name: os.environ[name] for name in ("LD_LIBRARY_PATH", "TMPDIR") if name in os.environ} | _TUNING,
            cwd="/",
            start_new_session=True,
        )
    cores.release(process.pid)
    try:
        with interruptible(functools.partial(_kill, process)):
            yield process
    finally:
        _kill(process)
        process.wait()


def _kill(process: "subprocess.Popen[bytes]") -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


@once
def _installation() -> tuple[str, list[str]]:
    """A stamp that changes with the converters' code, and the folders that hold their libraries."""
    specs = filter(None, map(importlib.util.find_spec, _LIBRARIES))
    origins = [Path(spec.origin) for spec in specs if spec.origin]
    own = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    stamp = digest_of(own + repr([origin.stat().st_mtime_ns for origin in origins]).encode())
    return stamp, list(dict.fromkeys(str(origin.parents[1]) for origin in origins))
