"""Going through a plan in order: what would be reused, and what calls the rest would make."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from graphlib import TopologicalSorter
from itertools import islice
from typing import Any

from fleet.agents.items.sources import Items, read_items
from fleet.agents.prompts import render
from fleet.agents.work.inputs import Input
from fleet.engine.changes import Change, after_follow_ups, can_join, reachable
from fleet.engine.estimating import calls as sizes
from fleet.engine.estimating.calls import Calls
from fleet.engine.estimating.load import Load, Span
from fleet.engine.parts import ClientParts
from fleet.engine.reuse.judge import Judge
from fleet.engine.reuse.shape import shape_of
from fleet.errors import InputError
from fleet.files.reads import Author
from fleet.files.workspace import Workspace
from fleet.models.tokens import measure
from fleet.plans.schema import Task
from fleet.settings import Role
from fleet.store.basis import Basis, Spent, result_of
from fleet.store.records import MERGE_STEP, EarlierRun, RunRequest
from fleet.store.table import Item, Source, StoredTable, task_of_step

# How long a list is that a task has yet to write, and how many of a table's rows meet a condition.
UNSEEN_ITEMS, CHOSEN_ROWS = Span(1, 10, 100), Span(0, 0.5, 1)
_TABLE_SUMMARY_TOKENS = 400
_REVIEW_TOKENS = Span(20, 60, 400)
_MEASURED_ANSWERS = 5000
_UNKNOWN = "unknown until it has run"


@dataclass
class Work:
    """What one task would do."""

    task_id: str
    depends_on: Sequence[str] = ()
    # By the role that makes the calls.
    loads: list[tuple[Role, Load]] = field(default_factory=list)
    conversations: Span = field(default_factory=Span)
    # The items that would run, and those that would be reused.
    items: Span = field(default_factory=Span)
    reused_items: int = 0
    is_reused: bool = False
    is_measured: bool = False
    # Why it would not be reused, and what else makes its figures uncertain.
    reason: str | None = None
    note: str | None = None
    # What its dependents would be given, or text of the same length, and what they would compare.
    output: str = ""
    result: str = _UNKNOWN


@dataclass
class Forecast:
    parts: ClientParts
    request: RunRequest
    # The workspace that holds the file or the files of this name.
    workspace_for: Callable[[str], Workspace]
    earlier: EarlierRun | None
    earlier_table: Callable[[str], StoredTable]
    _works: dict[str, Work] = field(default_factory=dict)
    _tasks: dict[str, Task] = field(default_factory=dict)

    def of_plan(self, change: Change) -> list[Work]:
        """Dependencies first. Raises `InputError` for a source that cannot be read and that no task could write."""
        self._tasks = self._with_follow_ups(change.put)
        order = TopologicalSorter({i: task.depends_on for i, task in self._tasks.items()}).static_order()
        for task in map(self._tasks.__getitem__, order):
            work = self._works[task.task_id] = Work(task.task_id, task.depends_on)
            if task.task_id in change.reused:
                self._reuse(work)
            elif task.for_each:
                self._over_items(task, work)
            else:
                self._once(task, work, is_report=task.task_id == change.report_task)
            if task.when and not task.row_filter:
                work.loads = [(role, load * Span(0, 1, 1)) for role, load in work.loads]
        return [*self._works.values(), *([] if change.report_task else [self._merge()])]

    def of_items(self, task: Task, source: Source, items: Sequence[Item], inputs: Sequence[Input]) -> Work:
        """For a task that is under way."""
        work = Work(task.task_id, items=Span.exactly(len(items)))
        self._item_loads(task, work, inputs, source, items)
        return work

    def _with_follow_ups(self, planned: Sequence[Task]) -> dict[str, Task]:
        """The best guess at what a task will propose is what it proposed before."""
        tasks = {task.task_id: task for task in planned}
        for proposer, proposed in self.earlier.follow_ups.items() if self.earlier else ():
            ids = [task.task_id for task in proposed]
            if proposer in tasks and can_join(proposer, proposed, tasks):
                tasks = {i: after_follow_ups(task, {proposer: ids}) for i, task in tasks.items()}
                tasks |= dict(zip(ids, proposed, strict=True))
        return tasks

    def _once(self, task: Task, work: Work, *, is_report: bool) -> None:
        if judge := self._judge(task, is_report=is_report):
            work.reason = judge.about_task(inputs_are_reused=all(self._works[i].is_reused for i in task.depends_on))
            if work.reason is None:
                self._reuse(work)
                return
        role, before = self._role(task, work), self.earlier and self.earlier.by_id.get(task.task_id)
        calls = sizes.task_calls(self.request.whole_goal, task, role, self._tools(task, role), self._inputs(task))
        basis = before.basis if before else None
        self._add(task, work, calls, [basis.spent] if basis and basis.spent and self._is_alike(task, basis) else [], 0)
        work.output = before.output if before else _text_of(calls.answer.likely)
        if task.fan_out or "propose_tasks" in role.tools:
            work.note = "it may propose further tasks, and new ones are not counted"

    def _over_items(self, task: Task, work: Work) -> None:
        found, table = self._read(task, work), self._table(task.task_id)
        work.output, items = _text_of(_TABLE_SUMMARY_TOKENS), list(found.items) if found else []
        work.items = Span.exactly(len(items)) if found else self._unseen_items(task, table)
        if judge := self._judge(task, is_report=False):
            work.reason = judge.about_table(table)
        if judge and table and not work.reason and found:
            answers = judge.about_items(table, items)
            items = [item for item, answer in zip(items, answers, strict=True) if isinstance(answer, str)]
            work.items, work.reused_items = Span.exactly(len(items)), found.count - len(items)
            if not items and found.count == table.layout.total and task.task_id in judge.earlier.by_id:
                self._reuse(work)
                return
        elif table and not work.reason and (source := self._works.get(task.source_task or "")):
            # The rows that its source reuses will be the same items as before.
            whole = source.reused_items + source.items.likely
            share = source.items.likely / whole if whole else 1
            work.reused_items = round(work.items.likely * (1 - share))
            work.items *= Span(0, share, share)
        self._item_loads(task, work, self._inputs(task), found.source if found else None, items)

    def _read(self, task: Task, work: Work) -> Items | None:
        """None if the items are not there yet."""
        assert task.for_each is not None
        given: str | StoredTable | None = None
        if (source := task.source_task) and not self._works[source].is_reused:
            work.note = f"its items come from task {source}, so their number is a guess"
            return None
        if source:
            given = self._table(source) or self._works[source].output
        name = task.for_each.rows or task.for_each.files or task.for_each.parts or ""
        try:
            return read_items(task, self.workspace_for(name), given, sample=self.request.sample)
        except InputError as error:
            if not task.depends_on:
                raise InputError(f"Task {task.task_id}: {error}") from None
            work.note = "its items are not there yet, so their number is a guess"
            return None

    def _unseen_items(self, task: Task, table: StoredTable | None) -> Span:
        source = self._works.get(task.source_task or "")
        if source and self._tasks[source.task_id].for_each:
            count = (source.items + source.reused_items) * (CHOSEN_ROWS if task.row_filter else 1)
        elif table:
            count = Span(0.5, 1, 2) * (table.layout.sample_of or table.layout.total)
        else:
            count = UNSEEN_ITEMS
        return Span(*(min(each, self.request.sample or each) for each in count.ends))

    def _item_loads(
        self, task: Task, work: Work, inputs: Sequence[Input], source: Source | None, items: Sequence[Item]
    ) -> None:
        role = self._role(task, work)
        if role.function or not work.items.likely:
            return
        task = task.model_copy(update={"per_call": 1}) if role.review or task.review else task
        measure_items = partial(sizes.item_tokens, alone=task.per_call == 1)
        spent, size_then = list[Spent](), 0.0
        if (table := self._table(task.task_id)) and self._is_alike(task, table.layout.basis):
            pairs, then = list(islice(table.pairs(), _MEASURED_ANSWERS)), table.layout.source
            spent = [Spent._make(answer.spent) for _, answer in pairs if answer.spent]
            size_then = measure_items([item for item, _ in pairs], then, self.workspace_for(then.name))
        size = Span.exactly(size_then) if size_then else sizes.UNSEEN_ITEM_TOKENS
        if source:
            size = Span.exactly(measure_items(items, source, self.workspace_for(source.name)))
        goal, tools = self.request.whole_goal, self._tools(task, role)
        calls = sizes.item_calls(goal, task, role, tools, inputs, work.items, size)
        self._add(task, work, calls, spent, size_then or size.likely)

    def _add(self, task: Task, work: Work, calls: Calls, spent: Sequence[Spent], item_then: float) -> None:
        role, is_model = calls.role, not calls.role.function and not task.run_code_from
        work.conversations, work.is_measured = calls.count, bool(spent)
        if spent:
            work.loads = [(role, calls.measured(spent, item_then))]
            return
        work.loads = [(role, calls.assumed())] if is_model else []
        if role.review or task.review:
            reviewer = self.parts.roles["reviewer"]
            review = replace(calls, prompt=calls.prompt + calls.answer, answer=_REVIEW_TOKENS, turns=Span(1, 1, 3))
            # A draft that is sent back is written and reviewed again.
            rounds = Span(1, 1, role.retries + 1)
            work.loads = [(each, load * rounds) for each, load in [*work.loads, (reviewer, review.assumed())]]

    def _merge(self) -> Work:
        merger, one = self.parts.roles["merger"], Span.exactly(1)
        texts = [render("merge", instructions=merger.instructions, schema=None), self.request.whole_goal]
        prompt = Span.exactly(measure([*texts, *(work.output for work in self._works.values())]).estimate)
        load = Calls(merger, prompt, Span(), sizes.TASK_ANSWER_TOKENS, one, one, one).assumed()
        # Long outputs are summarized first, and a report with untraced figures is written again.
        return Work(MERGE_STEP, list(self._works), [(merger, load * Span(1, 1, 3))], conversations=one)

    def _reuse(self, work: Work) -> None:
        assert self.earlier is not None
        before = self.earlier.by_id[work.task_id]
        work.is_reused, work.output, work.result = True, before.output, result_of(before.metadata, before.output)
        work.reused_items = before.items.done if before.items else 0

    def _judge(self, task: Task, *, is_report: bool) -> Judge | None:
        if self.earlier is None or task.role not in self.parts.roles:
            return None
        inputs = {i: self._works[i].result for i in task.depends_on if i != task.source_task}
        now = Basis(shape=shape_of(self.parts, self.request, task, is_report=is_report), inputs=inputs)
        look = partial(self.workspace_for("").view, partial(_author, self._tasks, task))
        return Judge(self.parts, self.request, self.earlier, task, now, look, self._tasks.keys)

    def _is_alike(self, task: Task, before: Basis | None) -> bool:
        """Whether what it took before says what it will take."""
        if before is None or task.role not in self.parts.roles:
            return False
        now = shape_of(self.parts, self.request, task, is_report=False)
        return all(now.get(name) == before.shape.get(name) for name in ("task", "model", "tools", "review"))

    def _table(self, task_id: str) -> StoredTable | None:
        return self.earlier_table(task_id) if self.earlier and task_id in self.earlier.tables else None

    def _inputs(self, task: Task) -> list[Input]:
        given = (i for i in task.depends_on if i != task.source_task)
        return [Input(task_id=i, goal=self._tasks[i].goal, output=self._works[i].output) for i in given]

    def _role(self, task: Task, work: Work) -> Role:
        if task.role not in self.parts.roles:
            work.note = f"only the workers know the role {task.role}, so the default model is assumed"
        return self.parts.roles.get(task.role) or Role(task.role)

    def _tools(self, task: Task, role: Role) -> list[dict[str, Any]]:
        if task.per_call > 1 or role.function or task.tools == ():
            return []
        tools = self.parts.toolbox.within_reach(role, {})
        return [tool.definition for name, tool in tools.items() if task.tools is None or name in task.tools]


def _author(tasks: Mapping[str, Task], reader: Task, owner: str) -> Author:
    above = reachable(reader.depends_on, lambda layer: (i for task_id in layer for i in tasks[task_id].depends_on))
    writer = task_of_step(owner)
    return "self" if writer == reader.task_id else "beside" if writer in tasks and writer not in above else "above"


def _text_of(tokens: float) -> str:
    return "word" * round(tokens)
