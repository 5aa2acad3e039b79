"""`run_python`: run the code, then keep those of its changes that the task may make."""

import sys
import threading
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from fleet.files.guard import FileRefused, check_name
from fleet.files.listing import describe_file
from fleet.files.workspace import Workspace
from fleet.settings import Settings
from fleet.settings.files import MEGABYTE
from fleet.threads.interrupts import holding
from fleet.threads.pool import ThreadPool
from fleet.tools.definition import Tool, ToolContext, ToolResult, as_tool
from fleet.tools.sandbox.choice import choose
from fleet.tools.sandbox.protocol import Change, Ending, Job, read_report

_MOST_NAMED = 30
_KEPT = (
    "Files that the code writes there become the run's files. Changes to files that came from the user, or from a task "
    "that this one does not depend on, are discarded. Each call starts afresh: only files carry over."
)
_DISCARDED = "Each call starts afresh, and what it writes is discarded."


@cache
def _places(threads: ThreadPool, most: int) -> threading.Semaphore:
    """One limit for all the sandbox's tools in a toolbox."""
    return threading.Semaphore(most or sys.maxsize)


def python_tool(settings: Settings, threads: ThreadPool, *, discard_writes: bool = False) -> Tool:
    sandbox, limits, seconds = choose(settings), settings.sandbox, settings.limits.code_timeout
    places = _places(threads, limits.concurrency)

    def prepare(code: str, workspace: Workspace) -> Job:
        workspace.sync()
        job = Job(
            code=code,
            root=str(workspace.root),
            inputs=str(workspace.inputs),
            seconds=seconds,
            memory=limits.memory_mb * MEGABYTE,
            processes=limits.processes,
            output_chars=limits.output_chars,
            write_bytes=limits.write_mb * MEGABYTE,
            file_bytes=workspace.store.max_file_bytes,
            max_files=settings.files.max_files,
        )
        return sandbox.prepare(job, workspace.guard)

    def run_python(code: str, context: ToolContext) -> ToolResult:
        """Run Python code in a sandbox.

        Args:
            code: A whole program.
        """
        started = time.time_ns()
        # The disk work goes to a thread. The wait stays here, where a cancellation arrives.
        with holding(places), sandbox.host.run(threads.run(lambda: prepare(code, context.workspace))) as report:
            ending, changes = read_report(report)
            threads.run(lambda: context.workspace.note(ending.looks, since=started))
            dropped = [change.name for change, _ in changes] if discard_writes else []
            saved, refused = threads.run(lambda: _keep(() if discard_writes else changes, context.workspace))
        notes = [
            _why_stopped(ending, settings),
            _list("Saved as the run's files:", saved),
            _list("This role cannot save files, so these were discarded:", dropped),
            _list("These changes were discarded:", refused),
        ]
        text = "\n\n".join(filter(None, [ending.output.rstrip("\n"), *notes]))
        return ToolResult(text=text or "The code ran, and printed nothing.", failed=ending.failed or bool(refused))

    stated = filter(None, [seconds and f"{seconds:g} s", limits.memory_mb and f"{limits.memory_mb} MB of memory"])
    allowance = " and ".join(map(str, stated))
    template = Path(__file__).with_name("description.md").read_text().strip()
    writes = _DISCARDED if discard_writes else _KEPT
    description = template.format(
        language=sandbox.language, writes=writes, limits=allowance and f" A call may use {allowance}."
    )
    return as_tool(run_python, description=description, inline=True, timeout=0)


def _keep(changes: Iterable[tuple[Change, bytes]], workspace: Workspace) -> tuple[list[str], list[str]]:
    saved, refused = [], []
    for change, data in changes:
        name = change.name
        try:
            check_name(name)
            if change.kind == "file":
                saved.append(describe_file(workspace.write(name, data), len(data)))
            elif change.kind == "folder":
                workspace.make_folder(name)
            elif change.kind == "deleted":
                refused += _delete(name, workspace)
            elif change.kind == "too_large":
                workspace.store.check_size(name, change.size)
                raise FileRefused(f"{name} is past what one call may write.")
            else:
                raise FileRefused(f"{name} is not a regular file, and only those are kept.")
        except OSError as error:
            refused.append(str(error) if isinstance(error, FileRefused) else f"{name}: {error.strerror}.")
    return saved, refused


def _delete(name: str, workspace: Workspace) -> list[str]:
    path = workspace.guard.join(name)
    refused = []
    for file in list(workspace.guard.walk(path)) if path.is_dir() and not path.is_symlink() else [path]:
        try:
            workspace.remove(file)
        except FileRefused as error:
            refused.append(str(error))
    workspace.remove_empty_folders(path)
    return refused


def _why_stopped(ending: Ending, settings: Settings) -> str:
    if ending.stopped == "setup":
        return "[The sandbox could not start, so the code did not run.]"
    cause = {
        "time": f"it ran for more than {settings.limits.code_timeout:g} s",
        "memory": f"it needed more than {settings.sandbox.memory_mb} MB of memory",
        "output": "it printed far too much",
    }.get(ending.stopped)
    return f"[The code was stopped: {cause}. Nothing that it wrote was kept.]" if cause else ""


def _list(heading: str, lines: list[str]) -> str:
    more = [f"and {len(lines) - _MOST_NAMED:,} more"] if len(lines) > _MOST_NAMED else []
    return "\n- ".join([heading, *lines[:_MOST_NAMED], *more]) if lines else ""
