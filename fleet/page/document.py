"""Putting the page together."""

import hashlib
import time
from base64 import b64encode
from collections import Counter, defaultdict
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from fleet.errors import Conflict
from fleet.observe.transcript import CALLS_SHOWN, other_calls
from fleet.page import graph
from fleet.page.charts import Charts
from fleet.page.formats import FILTERS
from fleet.page.markdown import first_heading, render_markdown
from fleet.page.report import doubts, report_parts, shared_parts
from fleet.page.spans import KINDS
from fleet.page.steps import critical_path, held_steps, most_telling, read_pauses, read_steps, with_journal
from fleet.page.timeline import lay_out_time
from fleet.run import Run
from fleet.states import TaskStatus
from fleet.store.reader import RunReader
from fleet.text.terminal import escape_controls

MOST_TASKS_IN_FULL = 1000
# Each prompt, reply and result is cut at this length: the first in a small run, the second in a large one.
_MOST_CHARS = (20_000, 2_000)


def report_page(run: Run) -> str:
    """The report, its charts and its sources, and nothing else of the run."""
    result = run.status()
    if not result.report:
        raise Conflict(f"Run {run.id!r} has no report: it is {result.status}. Leave out --report-only to see the rest.")
    report = shared_parts(run, result)
    return _render("report_only.html", title=first_heading(report["text"]), report=report)


def run_page(run: Run, reader: RunReader) -> str:
    result = run.status()
    steps = read_steps(result, reader)
    held = None if result.tasks else run.plan()
    steps += held_steps(held) if held else []
    pauses, stopped = read_pauses(run.events(follow=False))
    now = result.ended_at.timestamp() if result.ended_at else time.time()
    path = critical_path(steps, now)
    tasks = [step for step in steps if step.is_task]
    shown = [
        with_journal(step, reader).model_copy(update={"stopped": stopped.get(step.task_id, ())})
        for step in most_telling(steps, path, MOST_TASKS_IN_FULL)
    ]
    anchors = {step.task_id: f"#{step.anchor}" for step in shown}
    states = Counter(step.status for step in tasks)
    replaced = defaultdict(list)
    for item in result.history:
        if item["kind"] == "outcome":
            replaced[item["task_id"]].append(item)
    is_large = len(tasks) > graph.MOST_CARDS
    return _render(
        "run.html",
        title=result.goal or f"Run {run.id}",
        run=result,
        now=datetime.fromtimestamp(now, UTC),
        report=report_parts(run, result, anchors),
        doubts=doubts(result),
        is_held=held is not None,
        revisions=[item for item in result.history if item["kind"] == "revision"],
        pauses=pauses,
        summaries={
            step.task_id: render_markdown(step.output or "", Charts((), run.read_file), {})
            for step in shown
            if step.items
        },
        states={status: states[status] for status in TaskStatus if states[status]},
        graph=graph.lay_out_graph(tasks, path) if tasks else None,
        timeline=lay_out_time(shown, path, now),
        critical={step.task_id for step in path},
        steps=shown,
        anchors=anchors,
        replaced=replaced,
        tasks_left_out=len(steps) - len(shown),
        is_large=is_large,
        most_chars=_MOST_CHARS[is_large],
    )


def make_environment(*packages: str) -> Environment:
    """For the templates of these packages, and then the page's own."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, "fleet.page")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(FILTERS)
    environment.globals.update(CARD=(graph.CARD_WIDTH, graph.CARD_HEIGHT), CELL=graph.CELL)
    return environment


def _render(template: str, **values: Any) -> str:
    environment = make_environment()
    environment.globals.update(KINDS=KINDS, CALLS_SHOWN=CALLS_SHOWN, other_calls=other_calls)
    sheets = ["text.css", "parts.css", "run.css"] if template == "run.html" else ["text.css", "parts.css"]
    style = "".join((files("fleet.page") / "templates" / name).read_text("utf-8") for name in sheets)
    digest = b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return escape_controls(environment.get_template(template).render(values, style=style, style_digest=digest))
