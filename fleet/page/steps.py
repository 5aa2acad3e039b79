"""What the page is made from: a run's tasks, between its planning and its merge."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fleet.observe.transcript import CALLS_SHOWN, with_news
from fleet.plans.schema import Plan
from fleet.results import Event, JournalEntry, RunResult, TaskResult
from fleet.states import RunStatus, TaskStatus
from fleet.store.reader import RunReader
from fleet.store.records import MERGE_STEP, PLAN_STEP

_TURNS = ("reply", "tool", "failure", "decision")
_TROUBLE = (TaskStatus.FAILED, TaskStatus.WAITING_APPROVAL, TaskStatus.RETRYING, TaskStatus.RUNNING)


class Step(TaskResult):
    """Times are seconds since the epoch."""

    # Ids are the user's text, so links go by position.
    anchor: str
    ready: float | None = None
    started: float | None = None
    ended: float | None = None
    journal: Sequence[JournalEntry] = ()
    # Of a for_each task: its first few calls.
    calls: Sequence["Step"] = ()
    # From its start to its end, each time that it was cancelled while at work.
    stopped: Sequence[tuple[float, float]] = ()

    @property
    def seconds(self) -> float:
        return self.ended - self.started if self.started and self.ended else 0

    @property
    def is_task(self) -> bool:
        return self.task_id not in (PLAN_STEP, MERGE_STEP)

    @property
    def attempts(self) -> list["Attempt"]:
        """The journal without Fleet's own notes. A revision of the plan starts an epoch too, but one with no turns."""
        found: dict[tuple[int, int], Attempt] = {}
        epochs: dict[int, int] = {}
        for entry, sent in with_news(self.journal):
            if entry.kind in _TURNS or is_users_function(entry):
                restarts = epochs.setdefault(entry.epoch, len(epochs))
                attempt = found.setdefault((entry.epoch, entry.attempt), Attempt(entry.attempt, restarts, []))
                attempt.turns.append((entry, sent))
        return list(found.values())


class Attempt(NamedTuple):
    number: int
    restarts: int
    # Each with what its call was sent.
    turns: list[tuple[JournalEntry, list[tuple[str, str]]]]


class Pause(NamedTuple):
    """From an end of the run to its resuming."""

    status: str
    start: float
    end: float


def read_pauses(events: Iterable[Event]) -> tuple[list[Pause], dict[str, list[tuple[float, float]]]]:
    """Also the `stopped` of each step, by its id. The record keeps only a step's latest times."""
    pauses, ended = [], None
    started: dict[str, float] = {}
    stopped: dict[str, list[tuple[float, float]]] = {}
    for event in events:
        at, step_id = event.time.timestamp(), event.task_id or ""
        if event.type == "run":
            if ended:
                pauses.append(Pause(str(ended.status), ended.time.timestamp(), at))
            ended = event if RunStatus(str(event.status)).is_final else None
            for own in {PLAN_STEP, MERGE_STEP} & started.keys():
                if (since := started.pop(own)) and event.status == RunStatus.CANCELLED:
                    stopped.setdefault(own, []).append((since, at))
            if event.status in (RunStatus.PLANNING, RunStatus.MERGING):
                started[PLAN_STEP if event.status == RunStatus.PLANNING else MERGE_STEP] = at
        elif event.type == "task" and event.status in (TaskStatus.RUNNING, TaskStatus.RETRYING):
            started.setdefault(step_id, at)
        elif event.type == "task" and (since := started.pop(step_id, 0)) and event.status == TaskStatus.CANCELLED:
            stopped.setdefault(step_id, []).append((since, at))
    return pauses, stopped


def with_journal(step: Step, reader: RunReader) -> Step:
    state = reader.step(step.task_id)
    first = reader.first_calls(step.task_id, CALLS_SHOWN) if step.items else []
    calls = [step.model_copy(update={"task_id": call.id, "journal": reader.journal(call)}) for call in first]
    return step.model_copy(update={"journal": reader.journal(state), "calls": calls}) if state else step


def held_steps(plan: Plan) -> list[Step]:
    """The tasks of a plan that has not been approved."""
    return [
        Step(
            **task.model_dump(include={"task_id", "role", "goal", "depends_on"}),
            anchor=f"task-{number}",
            status=TaskStatus.PENDING,
        )
        for number, task in enumerate(plan.tasks, 1)
    ]


def is_users_function(entry: JournalEntry) -> bool:
    """A role's function, or its check."""
    return entry.kind == "note" and entry.key.endswith(("/result", "/check"))


def read_steps(result: RunResult, reader: RunReader) -> list[Step]:
    """In plan order, without their journals."""
    return [
        *_own_step(reader, PLAN_STEP, "Plan the run"),
        *(_task_step(number, task) for number, task in enumerate(result.tasks, 1)),
        *_own_step(reader, MERGE_STEP, "Write the report"),
    ]


def critical_path(steps: Sequence[Step], now: float) -> list[Step]:
    """From the step that ended last, back through whatever each one waited for longest."""
    begun = {step.task_id: step for step in steps if step.ready is not None}
    # A task that a revision added waited for the one whose end brought it, without depending on it.
    by_end = {step.ended: task_id for task_id, step in begun.items()}
    path, before = [], list(begun)
    while before := [task_id for task_id in before if task_id in begun]:
        # Reversed, so that of two steps that ended at one instant the later in the list is taken.
        step = begun.pop(max(reversed(before), key=lambda task_id: begun[task_id].ended or now))
        path.append(step)
        before = (
            list(begun) if step.task_id == MERGE_STEP else [by_end.get(step.ready, ""), PLAN_STEP, *step.depends_on]
        )
    return path[::-1]


def most_telling(steps: Sequence[Step], path: Sequence[Step], most: int) -> list[Step]:
    """In plan order. Where there are too many, those in trouble come first, then the critical path, then the slow."""
    critical = {step.task_id for step in path}
    tasks = [step for step in steps if step.is_task]
    tasks.sort(key=lambda step: (step.status not in _TROUBLE, step.task_id not in critical, -step.seconds))
    chosen = {step.task_id for step in tasks[:most]}
    return [step for step in steps if step.task_id in chosen or not step.is_task]


def _task_step(number: int, task: TaskResult) -> Step:
    ready, started, ended = (task.metadata.get(name) for name in ("ready_at", "started_at", "ended_at"))
    return Step(**dict(task), anchor=f"task-{number}", ready=ready, started=started, ended=ended)


def _own_step(reader: RunReader, step_id: str, goal: str) -> list[Step]:
    state = reader.step(step_id)
    if state is None or state.ready_at is None:
        return []
    ready, started, ended = (at / 1000 if at else None for at in (state.ready_at, state.started_at, state.ended_at))
    step = Step(
        task_id=step_id,
        anchor=f"step-{state.kind}",
        role=state.role,
        goal=goal,
        depends_on=[],
        status=state.status,
        ready=ready,
        started=started,
        ended=ended,
        error=state.error,
    )
    return [step]
