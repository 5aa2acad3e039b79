"""`[archive] url`: a folder for each run, with its copy.

Each copy has a new name, so one that loses a race or is cut short replaces nothing.
"""

import hashlib
import os
import posixpath
import secrets
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import IO, Any

from fleet.errors import ArchiveError, SettingsError
from fleet.files.objects import locate

_DAMAGED = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError)


class ArchiveFiles:
    def __init__(self, url: str | None, prefix: str) -> None:
        self._url = url
        self._prefix = prefix

    @cached_property
    def _location(self) -> tuple[Any, str]:
        if not self._url:
            raise SettingsError("No archive is set. Set [archive] url, as in file:///srv/fleet-archive.")
        return locate(self._url, self._prefix, setting="[archive] url")

    def require(self) -> None:
        _ = self._location

    def run_ids(self) -> list[str]:
        return sorted({name.partition(".")[0] for name in self._list(self._location[1])} - {""})

    def copies(self, run_id: str) -> list[str]:
        """Newest first."""
        return sorted((name for name in self._list(self._folder(run_id)) if name.endswith(".zip")), reverse=True)

    def new_name(self, ended_at: int) -> str:
        return f"{ended_at:014}-{secrets.token_hex(4)}.zip"

    @contextmanager
    def writing(self, run_id: str, name: str) -> Iterator[IO[bytes]]:
        with self._system() as system:
            system.makedirs(self._folder(run_id), exist_ok=True)
            with system.open(f"{self._folder(run_id)}/{name}", "wb") as file:
                yield file
                if getattr(system, "local_file", False):  # reading it back would only show the disk's cache
                    file.flush()
                    os.fsync(file.fileno())

    @contextmanager
    def reading(self, run_id: str, name: str) -> Iterator[IO[bytes]]:
        with self._system() as system, self.checking(run_id, name):
            system.invalidate_cache(self._folder(run_id))
            with system.open(f"{self._folder(run_id)}/{name}", "rb") as file:
                yield file

    @contextmanager
    def checking(self, run_id: str, name: str) -> Iterator[None]:
        try:
            yield
        except _DAMAGED as error:
            raise ArchiveError(f"The archived copy of run {run_id!r}, {name}, is damaged: {error}.") from error

    def remove(self, run_id: str, name: str) -> None:
        with self._system() as system, suppress(FileNotFoundError):
            system.rm_file(f"{self._folder(run_id)}/{name}")

    def remove_run(self, run_id: str) -> None:
        with self._system() as system, suppress(FileNotFoundError):
            system.invalidate_cache(self._folder(run_id))
            system.rm(self._folder(run_id), recursive=True)

    def _folder(self, run_id: str) -> str:
        """The digest keeps `A` and `a` apart on a disk that ignores case, and both apart from `[files] store`."""
        return f"{self._location[1]}/{run_id}.{hashlib.sha256(run_id.encode()).hexdigest()[:6]}"

    def _list(self, folder: str) -> list[str]:
        with self._system() as system, suppress(FileNotFoundError):
            system.invalidate_cache(folder)
            return [posixpath.basename(path.rstrip("/")) for path in system.ls(folder, detail=False)]
        return []

    @contextmanager
    def _system(self) -> Iterator[Any]:
        system = self._location[0]
        try:
            yield system
        except OSError as error:
            raise ArchiveError(f"The archive failed: {error}. Check [archive] url.") from error
