"""An estimate in the terminal."""

from collections.abc import Callable

from fleet.cli.tables import counted
from fleet.cli.text import one_line
from fleet.results import Estimate, TaskEstimate

_MOST_TASKS = 20


def estimate_lines(estimate: Estimate) -> list[str]:
    forms: dict[str, tuple[str, Callable[[float], str]]] = {
        "items": ("items", _count),
        "requests": ("requests", _count),
        "input_tokens": ("input tokens", _count),
        "output_tokens": ("output tokens", _count),
        "cost_usd": ("cost", _dollars),
        "seconds": ("time", _duration),
    }
    lines = ["Estimate:"]
    for name, (label, form) in forms.items():
        low, high = map(form, estimate.ranges.get(name, (0, 0)))
        figure = "unknown" if (value := getattr(estimate, name)) is None else form(value)
        if value or name != "items":
            lines.append(f"  {label:<14}{figure:>12}" + (f"  ({low} to {high})" if low != high else ""))
    lines += map(_task_line, estimate.tasks[:_MOST_TASKS])
    lines += [f"And {len(estimate.tasks) - _MOST_TASKS:,} more tasks."] * (len(estimate.tasks) > _MOST_TASKS)
    return lines + [one_line(note, width=500) for note in estimate.notes[:_MOST_TASKS]]


def _task_line(task: TaskEstimate) -> str:
    if task.basis == "reused":
        return f"{one_line(task.task_id)}: reused"
    parts = [
        task.items and counted(task.items, "item"),
        task.reused_items and f"{task.reused_items:,} more reused",
        counted(task.requests, "request"),
        task.cost_usd and _dollars(task.cost_usd),
        task.basis == "measured" and "as measured in the earlier run",
    ]
    why = f". It runs since {one_line(task.runs_because, width=200)}" if task.runs_because else ""
    return f"{one_line(task.task_id)}: {', '.join(str(part) for part in parts if part)}{why}"


def _count(amount: float) -> str:
    return f"{amount:,.0f}"


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.4f}"


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.0f} h"
