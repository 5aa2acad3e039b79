"""`[files] store`: the files that are too large for Redis."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

from fleet.errors import FleetError, SettingsError


def locate(url: str, prefix: str, *, setting: str) -> tuple[Any, str]:
    """The file system that a setting names, and this fleet's folder in it."""
    try:
        import fsspec
    except ImportError:
        raise SettingsError(f"{setting} needs fsspec. Install Fleet with its `files` extra.") from None
    try:
        system, path = fsspec.core.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise SettingsError(f"Cannot use {setting}: {error}") from None
    return system, f"{path.rstrip('/')}/{prefix}"


class ObjectStore:
    def __init__(self, url: str | None, prefix: str) -> None:
        self._url = url
        self._prefix = prefix

    @cached_property
    def location(self) -> tuple[Any, str]:
        if not self._url:
            raise SettingsError("This file is kept in a file store. Set [files] store to the URL that the run used.")
        return locate(self._url, self._prefix, setting="[files] store")

    @contextmanager
    def _folder(self, run_id: str) -> Iterator[tuple[Any, str]]:
        system, path = self.location
        try:
            yield system, f"{path}/{run_id}"
        except OSError as error:
            raise FleetError(f"The file store failed: {error}. Check [files] store.") from error

    def put(self, run_id: str, data: bytes) -> str:
        """Each version is a new object, so a write that loses its claim changes nothing."""
        name = uuid.uuid4().hex
        with self._folder(run_id) as (system, folder):
            system.makedirs(folder, exist_ok=True)
            system.pipe_file(f"{folder}/{name}", data)
        return name

    def get(self, run_id: str, name: str) -> bytes:
        with self._folder(run_id) as (system, folder):
            return bytes(system.cat_file(f"{folder}/{name}"))

    def remove(self, run_id: str, name: str) -> None:
        with self._folder(run_id) as (system, folder), suppress(FileNotFoundError):
            system.rm_file(f"{folder}/{name}")

    def remove_run(self, run_id: str) -> None:
        with self._folder(run_id) as (system, folder), suppress(FileNotFoundError):
            system.rm(folder, recursive=True)
