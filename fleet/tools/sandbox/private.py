"""Finding what bubblewrap must hide in a workspace, without reading every folder again for each call."""

import functools
import os
import time
from typing import NamedTuple

from fleet.files.disk import SETTLED_NS
from fleet.files.guard import Guard, is_private


class _Folder(NamedTuple):
    version: tuple[int, int] | None
    hidden: list[str]
    folders: list[str]


@functools.lru_cache(maxsize=16)
def _known(guard: Guard) -> dict[str, _Folder]:
    return {}


def hidden_names(guard: Guard) -> list[str]:
    """Private files and folders at any depth, and FIFOs, sockets and devices. An unchanged folder costs one `stat`."""
    known, root = _known(guard), os.path.join(guard.root, "")
    hidden: list[str] = []
    waiting = [""]
    while waiting:
        prefix = waiting.pop()
        try:
            about = os.stat(root + prefix)
            version = (about.st_ino, about.st_ctime_ns)
            if (folder := known.get(prefix)) is None or folder.version != version:
                settled = time.time_ns() - about.st_ctime_ns > SETTLED_NS
                folder = known[prefix] = _Folder(version if settled else None, *_read(guard, root, prefix))
        except OSError:
            if not prefix:
                raise
            hidden.append(prefix.rstrip("/"))  # What cannot be listed cannot be vouched for.
            continue
        hidden += folder.hidden
        waiting += folder.folders
    return hidden


def _read(guard: Guard, root: str, prefix: str) -> tuple[list[str], list[str]]:
    hidden, folders = [], []
    with os.scandir(root + prefix) as entries:
        for entry in entries:
            name = prefix + entry.name
            if is_private(entry.name) or name.casefold() in guard.secrets:
                hidden.append(name)
            elif entry.is_dir(follow_symlinks=False):
                folders.append(f"{name}/")
            elif not entry.is_symlink() and not entry.is_file():
                hidden.append(name)
    return hidden, folders
