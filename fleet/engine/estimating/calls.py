"""What one task's calls take. Prompts are built as a worker builds them and measured; the rest is assumed."""

import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fleet.agents.asking import conversation
from fleet.agents.items.answers import AnswerForm
from fleet.agents.items.content import Content
from fleet.agents.items.prompts import item_instructions, shared_brief, shared_request
from fleet.agents.work.inputs import Input, fit
from fleet.agents.work.task import render_brief, system_prompt
from fleet.agents.work.tool_dispatch import PAGE_CHARS
from fleet.documents import Unread
from fleet.engine.estimating.load import Load, Span
from fleet.files.listing import size_of
from fleet.files.workspace import Workspace
from fleet.models.exchange import Message
from fleet.models.tokens import IMAGE_ESTIMATE, measure
from fleet.plans.for_each import top_level
from fleet.plans.schema import Task
from fleet.settings import Role
from fleet.store.basis import Spent
from fleet.store.table import Item, Source

# What is assumed until a sample has measured it. docs/estimates.md lists these.
TASK_TURNS, ITEM_TURNS = 4, 2
TOOL_RESULT_TOKENS = Span(100, 1500, 3000)
TOOL_CALL_TOKENS = 60
TASK_ANSWER_TOKENS = Span(100, 500, 2000)
ITEM_ANSWER_TOKENS = Span(20, 150, 600)
UNSEEN_ITEM_TOKENS = Span(10, 100, 1000)
SECONDS_A_REQUEST, SECONDS_A_TOKEN = Span(0.3, 1, 4), Span(1 / 200, 1 / 60, 1 / 25)
# A tokenizer against four bytes a token, and an answer against its schema. The high end leaves room for reasoning.
TOKENIZER, ANSWER = Span(0.75, 1, 1.5), Span(0.5, 1, 4)
RETRIES = Span(1, 1, 1.1)

_FIELD_TOKENS = {"boolean": 2, "integer": 3, "number": 4, "array": 60, "object": 60}
_TEXT_FIELD_TOKENS, _QUOTE_TOKENS, _NAME_TOKENS, _ID_TOKENS = 20, 35, 4, 9
# More than this many are not all measured: documents must be converted first.
_MEASURED_FILES, _MEASURED_ITEMS = 100, 5000
_MOST_ITEM_TOKENS = 50_000


@dataclass(frozen=True)
class Calls:
    """The conversations of one task: its own, or one for each call's items."""

    role: Role
    # Tokens that start each conversation, and those that each item adds.
    prompt: Span
    item: Span
    answer: Span
    turns: Span
    count: Span
    items: Span

    def assumed(self) -> Load:
        more = self.turns + -1
        first = self.prompt * self.count + self.item * self.items
        carried = (TOOL_RESULT_TOKENS + TOOL_CALL_TOKENS) * more * self.turns * 0.5 * self.count
        requests = self.count * self.turns * RETRIES
        output = self.answer * self.items + more * self.count * TOOL_CALL_TOKENS
        given = (first * self.turns + carried) * TOKENIZER
        return Load(requests, given, output, requests * SECONDS_A_REQUEST + output * SECONDS_A_TOKEN)

    def measured(self, spent: Sequence[Spent], item_then: float) -> Load:
        """From earlier calls, whose items had `item_then` tokens on average. Reviews and retries are among them."""

        def mean(values: list[float]) -> Span:
            return Span.measured(values, to_come=self.count.likely)

        first = self.prompt.likely * self.count.likely + self.item.likely * self.items.likely
        ratio = mean([each.input_tokens / (self.prompt.likely + each.items * item_then) for each in spent])
        # A call's seconds go with its output, which a call of fewer items has less of.
        output = mean([each.output_tokens / each.items for each in spent]) * self.items
        per_call = self.items.likely / self.count.likely
        seconds = mean([each.seconds * _time_of(per_call, each) / _time_of(each.items, each) for each in spent])
        share = Span(self.count.low / self.count.likely, 1, self.count.high / self.count.likely)
        requests = mean([each.requests for each in spent]).at_least(1) * self.count
        return Load(requests, ratio * first * share, output, seconds * self.count)


def _time_of(items: float, like: Spent) -> float:
    return like.requests * SECONDS_A_REQUEST.likely + items * like.output_tokens / like.items * SECONDS_A_TOKEN.likely


def task_calls(goal: str, task: Task, role: Role, tools: list[dict[str, Any]], inputs: Sequence[Input]) -> Calls:
    system = system_prompt(role, [tool["name"] for tool in tools])
    messages = conversation(system, render_brief(goal, task, fit(inputs)))
    prompt = Span.exactly(_request_tokens(messages, tools or task.output_schema))
    one, turns = Span.exactly(1), _turns(role, tools, TASK_TURNS)
    return Calls(role, prompt, Span(), _answer(task, TASK_ANSWER_TOKENS), turns, one, one)


def item_calls(
    goal: str, task: Task, role: Role, tools: list[dict[str, Any]], inputs: Sequence[Input], count: Span, item: Span
) -> Calls:
    form, answer = AnswerForm(task), _answer(task, ITEM_ANSWER_TOKENS)
    if task.per_call > 1:
        request = shared_request(role, shared_brief(goal, task, form, inputs), form, [])
        prompt, answer = _request_tokens(request.messages, request.schema), answer + _ID_TOKENS
    else:
        brief = render_brief(goal, task.model_copy(update={"output_schema": form.schema}), fit(inputs))
        system = f"{system_prompt(role, [tool['name'] for tool in tools])}\n\n{brief}"
        messages = conversation(system, item_instructions(task, shared=False))
        prompt = _request_tokens(messages, tools or form.schema)
    calls = Span(*(each / task.per_call for each in count.ends)).rounded_up()
    return Calls(role, Span.exactly(prompt), item, answer, _turns(role, tools, ITEM_TURNS), calls, count)


def item_tokens(items: Sequence[Item], source: Source, workspace: Workspace, *, alone: bool) -> float:
    """The mean. Of many files, those that are measured are spread evenly over their sizes."""
    if source.kind == "files":
        items = sorted(items, key=lambda item: size_of(workspace.guard.root / item.id))
    step = max(len(items) / (_MEASURED_FILES if source.kind == "files" else _MEASURED_ITEMS), 1)
    chosen = (items[int((number + 0.5) * step)] for number in range(int(len(items) / step)))
    sizes = []
    for content in (Content(item, source, workspace) for item in chosen):
        with suppress(Unread, OSError):
            size = _text_tokens(content.tagged())
            if content.document and content.is_scan:
                size += IMAGE_ESTIMATE * max(content.document.pages, 1)
            sizes.append(PAGE_CHARS // 4 if alone and size > _MOST_ITEM_TOKENS else size)
    return statistics.fmean(sizes or [0])


def _request_tokens(messages: Sequence[Message], definitions: Any) -> float:
    return sum(_text_tokens(message["content"]) for message in messages) + measure(definitions).estimate


def _text_tokens(text: str) -> float:
    """As `measure` counts, but without the escapes of JSON, which no model sees and which add up over short items."""
    plain = len(text.encode("ascii", "ignore"))
    return plain / 4 + (len(text.encode(errors="replace")) - plain) / 3


def _turns(role: Role, tools: Sequence[object], likely: int) -> Span:
    return Span(1, min(likely, role.max_turns), role.max_turns) if tools else Span.exactly(1)


def _answer(task: Task, as_text: Span) -> Span:
    fields = top_level(task.output_schema or {}).get("properties")
    if not fields:
        return as_text + _QUOTE_TOKENS * task.quotes
    return ANSWER * sum(_NAME_TOKENS + _field_tokens(field) + _QUOTE_TOKENS * task.quotes for field in fields.values())


def _field_tokens(schema: Any) -> int:
    if not isinstance(schema, dict):
        return _TEXT_FIELD_TOKENS
    return 3 if "enum" in schema else _FIELD_TOKENS.get(str(schema.get("type")), _TEXT_FIELD_TOKENS)
