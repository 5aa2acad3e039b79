"""The workspace as bubblewrap's code sees it: the real folder, a layer that hides names, and one that takes writes.

It is mounted in the host process's own namespaces, so it is gone when that process is. The code never writes to the
real folder: the worker judges its changes afterwards.
"""

import ctypes
import filecmp
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fleet.tools.sandbox.protocol import Change, Job

# Any folder that always exists and that nothing here needs will do, since the mount over it is private.
STAGE = Path("/sys")
MERGED, SCRATCH, SHARED, CODE = STAGE / "merged", STAGE / "rw/tmp", STAGE / "rw/shm", STAGE / "code"
_MASK, _COPY, _UPPER, _WORK = STAGE / "mask", STAGE / "copy", STAGE / "rw/upper", STAGE / "rw/work"
NOBODY = 65534

_NEW_MOUNTS, _NEW_USERS, _NEW_PIDS = 0x20000, 0x10000000, 0x20000000
_NO_SUID_OR_DEVICES, _RECURSIVE_PRIVATE = 0x2 | 0x4, 0x4000 | 0x40000


def drops_root() -> bool:
    """The kernel exempts root from the process limit. A container's root that is alone in its namespace is not it."""
    if os.geteuid() != 0:
        return False
    return all(any(first <= NOBODY < first + count for first, count in _ids(kind)) for kind in ("uid", "gid"))


def _ids(kind: str) -> list[tuple[int, int]]:
    lines = Path(f"/proc/self/{kind}_map").read_text().splitlines()
    return [(int(line.split()[0]), int(line.split()[2])) for line in lines]


def _system_call(name: str, *args: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*args) != 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def _mount(kind: str, target: Path, options: str = "", flags: int = _NO_SUID_OR_DEVICES) -> None:
    _system_call("mount", kind.encode(), bytes(target), kind.encode(), ctypes.c_ulong(flags), options.encode())


def enter_namespaces() -> None:
    """The next child is the first process of a new PID namespace: when it ends, the kernel ends all the others."""
    if as_root := drops_root():
        maps = {f"{kind}_map": "".join(f"{n} {n} {count}\n" for n, count in _ids(kind)) for kind in ("uid", "gid")}
    else:
        maps = {"setgroups": "deny", "uid_map": f"0 {os.geteuid()} 1", "gid_map": f"0 {os.getegid()} 1"}
    # Only a process that stays outside may map more than one id.
    ready, tell = os.pipe()
    parent = os.getpid()
    if (mapper := os.fork()) == 0:
        try:
            os.close(tell)
            os.read(ready, 1)
            for name, text in maps.items():
                Path(f"/proc/{parent}/{name}").write_text(text)
            os._exit(0)
        finally:
            os._exit(1)
    _system_call("unshare", _NEW_USERS | _NEW_MOUNTS | _NEW_PIDS)
    os.close(tell)
    if os.waitpid(mapper, 0)[1]:
        raise PermissionError("user ids cannot be mapped in a new namespace")
    _mount("none", Path("/"), flags=_RECURSIVE_PRIVATE)
    # None for the code, which could mount memory of its own in one. Containers make this file read-only.
    with suppress(OSError):
        Path("/proc/sys/user/max_user_namespaces").write_text("0" if as_root else "2")  # bubblewrap's own two.


def mount_workspace(job: Job) -> None:
    os.chdir(job.root)  # Named as ".", since mount options cannot spell every path.
    _mount("tmpfs", STAGE)
    for folder in (MERGED, CODE, _MASK, _COPY, _UPPER.parent):
        folder.mkdir()
    inodes = job.max_files and 2 * job.max_files + 1000
    _mount("tmpfs", _UPPER.parent, f"size={job.write_bytes},nr_inodes={inodes}")
    for folder in (SCRATCH, SHARED, _UPPER, _WORK):
        folder.mkdir()
    for name in job.hidden:
        (_MASK / name).parent.mkdir(parents=True, exist_ok=True)
        os.mknod(_MASK / name, stat.S_IFCHR, 0)  # A whiteout.
    layers = f"userxattr,upperdir={_UPPER},workdir={_WORK},lowerdir={_MASK}"
    try:
        _mount("overlay", MERGED, f"{layers}:.")
    except OSError:
        # The kernel refuses a folder that has other mounts inside it, such as a container's volumes.
        _copy_workspace(job)
        _mount("overlay", MERGED, f"{layers}:{_COPY}")


def _copy_workspace(job: Job) -> None:
    hidden, room = set(job.hidden), job.write_bytes

    def ignore(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if os.path.normpath(f"{folder}/{name}") in hidden]

    def copy(source: str, target: str) -> None:
        nonlocal room
        if os.access(source, os.R_OK):
            room -= os.path.getsize(source)
            if job.write_bytes and room < 0:
                raise ValueError("the workspace has mounts inside it, and is larger than [sandbox] write_mb")
            shutil.copy2(source, target)

    shutil.copytree(".", _COPY, symlinks=True, ignore=ignore, copy_function=copy, dirs_exist_ok=True)


def changes(job: Job, started: float) -> Iterator[tuple[Change, bytes]]:
    """Deletions first, so that a file may give its name to a folder. Call it only once the code has ended."""
    hidden = set(job.hidden)

    def was_shown(name: Path) -> bool:
        """The code may have reused the name of a link or of something private. What is there is not its to learn."""
        return not any(str(part) in hidden or os.path.islink(part) for part in (name, *name.parents))

    written = sorted(_UPPER.rglob("*"))
    for folder in (_UPPER, *(path for path in written if stat.S_ISDIR(path.lstat().st_mode))):
        name = folder.relative_to(_UPPER)
        if was_shown(name) and os.path.isdir(name) and os.access(name, os.R_OK):
            yield from ((Change("deleted", gone), b"") for gone in _deleted(name, started) if gone not in hidden)
    room = job.write_bytes  # Hard links and holes could make more of it than the code wrote.
    for path in written:
        name, about = path.relative_to(_UPPER), path.lstat()
        if stat.S_ISDIR(about.st_mode):
            if not os.listdir(path):
                yield Change("folder", str(name)), b""
        elif not stat.S_ISREG(about.st_mode):
            if not stat.S_ISCHR(about.st_mode):
                yield Change("other", str(name)), b""
        elif was_shown(name) and _same(path, name):
            continue  # Opened for writing, as SQLite does, and left as it was.
        elif 0 < job.file_bytes < about.st_size or (job.write_bytes and about.st_size > room):
            yield Change("too_large", str(name), about.st_size), b""
        else:
            room -= about.st_size
            yield Change("file", str(name), about.st_size), path.read_bytes()


def _same(one: Path, other: Path) -> bool:
    try:
        return filecmp.cmp(one, other, shallow=False)
    except OSError:
        return False


def _deleted(folder: Path, started: float) -> Iterator[str]:
    now = {entry.name: entry.is_dir(follow_symlinks=False) for entry in os.scandir(MERGED / folder)}
    for entry in os.scandir(folder):
        if now.get(entry.name) != entry.is_dir(follow_symlinks=False):
            # What a parallel task has added since the start may be missing too, though this code never saw it.
            with suppress(FileNotFoundError):
                if (_UPPER / entry.path).is_char_device() or os.lstat(entry.path).st_ctime < started:
                    yield str(folder / entry.name)
