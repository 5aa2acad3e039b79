"""A plan's dependency graph, drawn for a terminal or as Mermaid."""

import graphlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol, TypeVar

from fleet.plans.conditions import describe
from fleet.plans.schema import Task

_COLOURS = {
    "succeeded": "#d3f2d9",
    "failed": "#f8d3d3",
    "skipped": "#e6e6e6",
    "cancelled": "#e6e6e6",
    "running": "#d3e5fa",
    "retrying": "#fbeec1",
    "waiting_approval": "#fbeec1",
}
_LABEL_CHARS = 60


class Node(Protocol):
    @property
    def task_id(self) -> str: ...
    @property
    def depends_on(self) -> Sequence[str]: ...


N = TypeVar("N", bound=Node)


def stages(tasks: Iterable[N]) -> list[list[N]]:
    """The tasks, grouped by the longest chain that leads to them. Dependencies outside `tasks` count as done."""
    by_id = {task.task_id: task for task in tasks}
    position = {task_id: index for index, task_id in enumerate(by_id)}
    inside = {task_id: [other for other in task.depends_on if other in by_id] for task_id, task in by_id.items()}
    sorter = graphlib.TopologicalSorter(inside)
    sorter.prepare()
    found = []
    while ready := sorter.get_ready():
        found.append([by_id[task_id] for task_id in sorted(ready, key=position.__getitem__)])
        sorter.done(*ready)
    return found


def as_text(tasks: Iterable[Task]) -> str:
    lines = []
    for number, stage in enumerate(stages(tasks), 1):
        lines.append(f"Stage {number}")
        for task in stage:
            after = f" <- {', '.join(task.depends_on)}" if task.depends_on else ""
            lines += [f"  {_one_line(f'{task.task_id} ({task.role}){after}')}", f"      {_one_line(task.goal)}"]
            lines += [f"      {_one_line(line)}" for line in _how_often(task)]
    return "\n".join(lines)


def _how_often(task: Task) -> Iterator[str]:
    if each := task.for_each:
        sources = {
            f"row of {each.rows}{f', sheet {each.sheet}' if each.sheet else ''}": each.rows,
            f"file that matches {each.files}": each.files,
            f"part of {each.parts}": each.parts,
            f"item from {each.output}": each.output,
        }
        source = next((text for text, given in sources.items() if given), f"of {len(each.items or ()):,} items")
        yield f"For each {source}, {task.per_call} to a call{', with quotations' if task.quotes else ''}"
    if task.when:
        yield f"Only {'those whose' if task.row_filter else f'if, in {task.when.task},'} {describe(task.when)}"


def as_mermaid(tasks: Iterable[Task], statuses: Mapping[str, str] | None = None) -> str:
    by_id = {task.task_id: task for task in tasks}
    # Ids are the user's text, so they appear only inside labels.
    nodes = {task_id: f"t{index}" for index, task_id in enumerate(by_id)}
    status = {task_id: str(state) for task_id, state in (statuses or {}).items() if task_id in by_id}
    lines = ["flowchart TD"]
    for task_id, task in by_id.items():
        goal = task.goal if len(task.goal) <= _LABEL_CHARS else task.goal[: _LABEL_CHARS - 1] + "…"
        parts = [f"{task_id} ({task.role})", goal, status.get(task_id)]
        label = "<br>".join(_mermaid_text(part) for part in parts if part)
        style = f":::{status[task_id]}" if status.get(task_id) in _COLOURS else ""
        lines.append(f'  {nodes[task_id]}["{label}"]{style}')
    for task_id, task in by_id.items():
        lines += [f"  {nodes[other]} --> {nodes[task_id]}" for other in task.depends_on if other in nodes]
    used = set(status.values())
    lines += [f"  classDef {state} fill:{colour},color:#111" for state, colour in _COLOURS.items() if state in used]
    return "\n".join(lines)


def _one_line(text: str) -> str:
    return "".join(char if char.isprintable() else "\ufffd" for char in " ".join(text.split()))


def _mermaid_text(text: str) -> str:
    return re.sub(r"""["#&<>`%\\$;\[\]{}|]""", lambda found: f"#{ord(found[0])};", _one_line(text))
