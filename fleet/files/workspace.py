"""The folder in which one task's tools work. The store is the truth about a run's files; the folder follows it."""

import functools
import os
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from fleet.errors import FleetError, InputError
from fleet.files.disk import digest_on_disk, place, staged
from fleet.files.entry import Entry, digest_of
from fleet.files.guard import INPUTS, FileRefused, Guard, check_name, is_private
from fleet.files.imports import check_not_imported
from fleet.files.listing import describe_files, size_of, stored_sizes
from fleet.files.reads import Author, View, fewer
from fleet.files.store import ORIGIN, FileStore
from fleet.settings import Settings
from fleet.store.connection import OUTAGES
from fleet.store.fence import Claim
from fleet.threads import interrupts

_T = TypeVar("_T")

OUTAGE_SECONDS = 25
REMEMBERED_VERSIONS = 50


class WorkspaceUnavailable(FleetError):
    """This worker cannot see the run's folder."""


@functools.lru_cache(maxsize=64)
def _applied(root: Path, run_id: str, run_uid: str, version: int) -> dict[str, bytes]:
    """The entries that this process has already brought to a folder."""
    return {}


class Workspace:
    def __init__(
        self,
        settings: Settings,
        store: FileStore,
        *,
        run_id: str,
        run_uid: str,
        folder: str | None,
        task_id: str | None = None,
        inputs_of: str | None = None,
        may_replace: Callable[[str], bool] = lambda _: False,
        claim: Claim = None,
        author: Callable[[str], Author] = lambda _: "above",
        on_look: Callable[[Callable[[], dict[str, str]]], None] = lambda _: None,
    ) -> None:
        """`on_look` is offered a way to learn what was seen, each time that something is."""
        self._author, self._on_look = author, on_look
        self.store = store
        self.settings = settings
        self._run_id = run_id
        self._run_uid = run_uid
        self._folder = folder
        self._task_id = task_id
        self._inputs_of = inputs_of or task_id
        self._may_replace = may_replace
        self._step_claim = claim
        self._synced = False
        # How often Redis was found away. A tool that fails while this rises has failed through no fault of its call.
        self.outages = 0

    def require(self) -> None:
        if self._folder is None:
            return
        if not os.path.isdir(self._folder) or not os.access(self._folder, os.R_OK | os.X_OK):
            raise WorkspaceUnavailable(
                f"The worker on {socket.gethostname()} cannot see the workspace {self._folder}. "
                "Mount it there at the same path, or send the files with submit(files=...)."
            )
        real = Path(os.path.realpath(self._folder))
        if real == self.settings.home or ".git" in real.parts or is_private(real.name):
            raise WorkspaceUnavailable(f"{self._folder} is private, so it cannot be a workspace. Choose another.")

    @functools.cached_property
    def guard(self) -> Guard:
        self.require()
        if self._folder is not None:
            return Guard.around(Path(self._folder), self.settings.home, self.settings.source)
        own = self._local() / "files"
        with suppress(FileExistsError):
            own.mkdir()
            self._applied_to(own.resolve()).clear()
        return Guard.around(own)

    @property
    def root(self) -> Path:
        if not self._synced:
            self.sync()
        return self.guard.root

    def resolve(self, path: str | Path) -> Path:
        """The real path of something to read. Raises FileRefused, an OSError."""
        if Path(path).is_relative_to(INPUTS) and not Path(path).is_relative_to(self.guard.root):
            return Guard.around(self.inputs).resolve(Path(path).relative_to(INPUTS))
        real = self.guard.resolve(path)
        if real.is_file():
            name = self.guard.name(real)
            stored = self._ask(self.store.stored_one, self._run_id, name)
            if stored and Entry.load(stored).digest != digest_on_disk(real):
                self._follow(name, stored)
        else:
            self.sync()
        if not real.is_dir():
            self.note([f"file:{self._as_written(path, real)}"])
        if not real.exists():
            if twin := self.guard.look_alike(real):
                return self.resolve(twin)
            raise FileRefused(f"There is no {path} in the workspace. list_files shows what there is.")
        return real

    def name(self, path: Path) -> str:
        """What the model calls a path that `resolve` or `walk` gave."""
        inside = path.is_relative_to(self.guard.root) and not path.is_relative_to(self.inputs)
        return self.guard.name(path) if inside else (INPUTS / path.relative_to(self.inputs)).as_posix()

    def note(self, looks: Iterable[str], *, since: int = 0) -> None:
        """Record what a tool sees, for a later run to compare: see reads.py."""

        def seen() -> dict[str, str]:
            view = self._view(since)
            return {key: view.look(key) for key in fewer(looks)}

        self._on_look(seen)

    def view(self, author: Callable[[str], Author] | None = None) -> View:
        self.sync()
        return self._view(0, author)

    def _view(self, since: int, author: Callable[[str], Author] | None = None) -> View:
        stored = functools.partial(self._ask, self.store.stored, self._run_id)
        return View(self.guard, stored, functools.cache(functools.partial(self._ask, author or self._author)), since)

    def _as_written(self, path: str | Path, real: Path) -> str:
        """A link may lead elsewhere next time."""
        written = self.guard.join(path)
        return self.guard.name(written if written.is_relative_to(self.guard.root) else real)

    def walk(self, path: str | Path = ".", *, to_read: bool = True) -> Iterator[Path]:
        """Without `to_read`, only the files' names and sizes matter to the caller."""
        start = self.resolve(path)
        if start.is_dir() and not start.is_relative_to(self.inputs):
            self.note([f"{'tree' if to_read else 'list'}:{self._as_written(path, start)}"])
        return (Guard(self.inputs) if start.is_relative_to(self.inputs) else self.guard).walk(start)

    def sizes(self) -> Iterator[tuple[str, int]]:
        """Each file's name and size, the shallowest first."""
        if self._folder is not None:
            return ((self.name(path), size_of(path)) for path in self.walk(to_read=False))
        return iter(stored_sizes(self._ask(self.store.stored, self._run_id)))

    def listing(self, max_chars: int = 2000) -> str:
        """Names and sizes, the shallowest first. Empty when there are no files."""
        return describe_files(self.sizes(), max_chars)

    @functools.cached_property
    def inputs(self) -> Path:
        """The folder of what `provide` was given. It may not exist."""
        task = digest_of((self._inputs_of or "").encode(errors="replace"))
        return self.store.local_folder(self._run_id, self._run_uid).resolve() / "inputs" / task

    def provide(self, name: str, data: bytes) -> str:
        """An input for this task on this worker, which is none of the run's files. Gives its path in `run_python`."""
        check_name(name)
        self._local()
        with staged(self.inputs / name, data) as partial:
            place(partial, self.inputs / name, replace=True)
        return f"{INPUTS}/{name}"

    def write(self, path: str | Path, data: bytes) -> str:
        """Make or replace one of the run's files, and give its name. Raises FileRefused."""
        real, name = self._target(path)
        self.store.check_size(name, len(data))
        with staged(real, data) as partial:
            present = self._claim(real, name, data)
            place(partial, real, replace=present)
        self._follow_if_outdated(name, digest_of(data))
        return name

    def remove(self, path: str | Path) -> None:
        real, name = self._target(path)
        self._claim(real, name, None)
        real.unlink(missing_ok=True)
        self._follow_if_outdated(name, "")

    def remove_empty_folders(self, path: Path) -> None:
        """Only in the run's own folder. In a person's, nothing records who made a folder."""
        if self._folder is None:
            for folder, _, _ in os.walk(self.guard.resolve(path), topdown=False):
                with suppress(OSError):
                    os.rmdir(folder)

    def make_folder(self, name: str) -> None:
        """An empty folder is none of the run's files, so it exists on this worker only."""
        check_not_imported(real := self.guard.resolve(name), self.guard.root)
        real.mkdir(parents=True, exist_ok=True)

    def sync(self) -> None:
        """Bring the folder up to date with what was written on other workers."""
        applied = self._applied_to(self.guard.root)
        for name, stored in self._ask(self.store.stored, self._run_id).items():
            if applied.get(name) != stored:
                interrupts.checkpoint()
                self._follow(name, stored)
                applied[name] = stored
        self._synced = True

    def _applied_to(self, root: Path) -> dict[str, bytes]:
        """Another process may have swept the run's own folder, and a third begun it again."""
        version = 0
        with suppress(OSError):
            version = (self.store.local_folder(self._run_id, self._run_uid) / ORIGIN).stat().st_mtime_ns
        return _applied(root, self._run_id, self._run_uid, version)

    def _target(self, path: str | Path) -> tuple[Path, str]:
        real = self.guard.resolve(path)
        if real.is_dir() or str(path).endswith("/"):
            raise FileRefused(f"{path} is a folder. Name a file in it.")
        if self.guard.join(path).is_symlink():
            raise FileRefused(
                f"{path} is a link that this run did not make, so it cannot be changed. Use another name."
            )
        check_name(name := self.guard.name(real))
        check_not_imported(real, self.guard.root)
        return real, name

    def _claim(self, real: Path, name: str, data: bytes | None) -> bool:
        """Record the new content (None: deleted) as this task's. Says whether the folder holds an older version."""
        task = self._task_id
        if task is None:
            raise FileRefused("Only a task can write files.")
        foreign = FileRefused(f"{name} was not made by this run, so it cannot be changed or deleted. Use another name.")
        while True:
            # The disk is read first: whatever a task had put there by then is in the entry that is read next.
            present = real.exists()
            if present and not self._ask(self.store.stored_one, self._run_id, name):
                raise foreign
            on_disk = digest_on_disk(real) if present else None
            stored = self._ask(self.store.stored_one, self._run_id, name)
            old = Entry.load(stored)
            if old.digest and not old.owners:
                raise foreign
            if on_disk and not self._is_a_copy(on_disk, old):
                raise FileRefused(f"{name} was edited outside this run, so it cannot be changed. Use another name.")
            if task in old.owners:
                owners = old.owners[: old.owners.index(task) + 1]
            elif not old.digest:
                owners = [task]
            elif self._ask(self._may_replace, old.owners[-1]):
                owners = [*old.owners, task]
            else:
                raise FileRefused(
                    f"{name} was written by task {old.owners[-1]!r}, which this task does not depend on, "
                    "so it cannot be changed or deleted. Use another name."
                )
            past = list(filter(None, dict.fromkeys([*old.past, old.digest, on_disk])))[-REMEMBERED_VERSIONS:]
            new = Entry("" if data is None else digest_of(data), len(data or b""), owners, past)
            if self._ask(self.store.put, self._run_id, name, data or b"", new, stored, self._step_claim):
                return present

    def _is_a_copy(self, on_disk: str, entry: Entry) -> bool:
        return self._folder is None or on_disk == entry.digest or on_disk in entry.past

    def _follow_if_outdated(self, name: str, digest: str) -> None:
        """A worker that froze between the record and the disk has just undone what its successor wrote."""
        stored = self._ask(self.store.stored_one, self._run_id, name)
        if Entry.load(stored).digest != digest:
            self._follow(name, stored)

    def _follow(self, name: str, stored: bytes | None) -> None:
        while stored:
            entry = Entry.load(stored)
            path = self.guard.root / name
            # Where a person's own file, folder or link has the name, it stays.
            with suppress(FileRefused, NotADirectoryError, FileExistsError):
                if self.guard.resolve(name) != path:
                    return
                on_disk = digest_on_disk(path)
                if (on_disk or "") == entry.digest or (on_disk and not self._is_a_copy(on_disk, entry)):
                    return
                if not entry.digest:
                    path.unlink(missing_ok=True)
                else:
                    with suppress(InputError), staged(path, self._ask(self.store.read, self._run_id, name)) as partial:
                        place(partial, path, replace=on_disk is not None)
            # A task that shares this folder may have written a later version meanwhile.
            latest = self._ask(self.store.stored_one, self._run_id, name)
            stored = None if latest == stored else latest

    def _local(self) -> Path:
        folder = self.store.local_folder(self._run_id, self._run_uid)
        if not folder.is_dir():
            self.store.make_local_folder(self._run_id, self._run_uid)
        return folder

    def _ask(self, method: Callable[..., _T], *args: object) -> _T:
        """Wait out a restart of Redis, rather than have the model pay a turn for it."""
        deadline = time.monotonic() + OUTAGE_SECONDS
        while True:
            try:
                return method(*args)
            except OUTAGES:
                self.outages += 1
                if time.monotonic() > deadline:
                    raise
                interrupts.sleep(0.25)
