"""Putting a file into a folder whole, and recognising it later."""

import functools
import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fleet.files.entry import DIGEST_CHARS
from fleet.files.guard import PARTIAL, open_regular

# Time stamps are coarse: what changed this recently may change again without its stamp moving.
SETTLED_NS = 2_000_000_000


def digest_on_disk(path: Path) -> str | None:
    """None when nothing is there."""
    try:
        about = path.stat()
        digest = _digest if time.time_ns() - about.st_ctime_ns > SETTLED_NS else _digest.__wrapped__
        return digest(path, about.st_ino, about.st_ctime_ns)
    except FileNotFoundError:
        return None


@functools.lru_cache(maxsize=4096)
def _digest(path: Path, inode: int, changed: int) -> str:
    with open_regular(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_CHARS]


@contextmanager
def staged(path: Path, data: bytes) -> Iterator[Path]:
    """The bytes in a hidden file on `path`'s disk. No folder is made until it is placed."""
    partial = next(folder for folder in path.parents if folder.exists()) / f"{PARTIAL}{uuid.uuid4().hex}"
    try:
        partial.write_bytes(data)
        yield partial
    finally:
        with suppress(OSError):
            partial.unlink()


def place(partial: Path, path: Path, *, replace: bool) -> None:
    """Without `replace`, a file that has appeared meanwhile stays."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if replace:
        with suppress(OSError):
            shutil.copymode(path, partial)
        partial.replace(path)
        return
    try:
        os.link(partial, path)
    except OSError:  # It exists, or the file system has no hard links.
        if not os.path.lexists(path):
            partial.rename(path)
