"""From the tasks' outputs to one report."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, cast

from fleet.agents.asking import ask_json, ask_text, conversation
from fleet.agents.prompts import render
from fleet.agents.report.evidence import Evidence, Untraced, untraced_citations
from fleet.agents.report.figures import unfounded_figures
from fleet.agents.report.levels import Levels
from fleet.agents.report.material import Finished, Part, excerpt, key_for
from fleet.agents.report.notices import fenced_json, outputs_under_goals, with_appendix, with_unread, with_untraced
from fleet.agents.report.streaming import StreamedStep
from fleet.agents.report.summaries import Summarizer
from fleet.agents.step import Step
from fleet.agents.wording import wording_for
from fleet.models.errors import BadReply, BudgetSpent, ModelError
from fleet.models.exchange import Request
from fleet.models.replies.structured import parse_json
from fleet.plans.json_schema import schema_errors
from fleet.results import MissingTask, UnreadFile
from fleet.settings import Role

# A merge of less than this from each output would say less than the outputs do.
_LEAST_EXCERPT_CHARS = 60


@dataclass(frozen=True)
class Report:
    text: str
    # The typed result, as JSON.
    value: Any = None
    untraced: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    citations: Untraced = field(default_factory=Untraced)


def write_report(
    step: Step,
    *,
    merger: Role,
    goal: str,
    finished: Sequence[Finished],
    missing: Sequence[MissingTask],
    unread: Sequence[UnreadFile] = (),
    report_task: str | None = None,
    output_schema: dict[str, Any] | None = None,
    check_output: Callable[[Any], Any] | None = None,
    earlier_report: str | None = None,
    unsearched: bool = False,
    evidence: Evidence | None = None,
    may_add_call: Callable[[], bool] = lambda: True,
) -> Report:
    """Never raises `ModelError`: where the model fails, the report is the outputs under their goals."""
    # A supplied plan need not have a goal of its own.
    words = wording_for(goal or " ".join(task.goal for task in finished[:10]))
    cited = cache(lambda text: untraced_citations(text, evidence) if evidence else Untraced())
    merge = _Merge(
        step, merger, goal, finished, missing, output_schema, check_output, earlier_report, cited, may_add_call
    )
    own = next((task.output for task in finished if task.task_id == report_task), None)
    typed = output_schema is not None
    if not finished and not earlier_report:
        return Report(with_appendix("", words, missing=missing))
    try:
        if report_task is None or typed:
            report = merge.value_in(own) or merge.write()
        elif own is None:
            report = Report(outputs_under_goals(words.no_report_task, finished, earlier_report, words))
        else:
            report = Report(own)
    except ModelError as error:
        lost = "No result fits the output schema" if typed else "The merge failed"
        warning = f"{lost}, so the report is the tasks' outputs: {error}"
        report = Report(outputs_under_goals(words.not_merged, finished, earlier_report, words), warnings=[warning])
    value = _json_in(report.text) if report.value is None else report.value
    report = replace(report, citations=cited(report.text if value is None else "\n\n".join(_leaves(value))))
    if value is None or own is None:  # a task's JSON is for a program to read
        report = replace(report, text=with_unread(with_untraced(report.text, words, report.citations), words, unread))
    sources = [source for task in finished for source in task.sources] if report.value is None else []
    if report_task:  # that task's output may be data for a program, so the workspace's files are not listed under it
        sources = [source for source in sources if source.startswith(("http://", "https://"))]
    return replace(
        report, text=with_appendix(report.text, words, missing=missing, sources=sources, unsearched=unsearched)
    )


@dataclass(frozen=True)
class _Merge:
    step: Step
    merger: Role
    goal: str
    finished: Sequence[Finished]
    missing: Sequence[MissingTask]
    schema: dict[str, Any] | None
    check_output: Callable[[Any], Any] | None
    earlier_report: str | None
    untraced_citations: Callable[[str], Untraced]
    may_add_call: Callable[[], bool]
    most_missing: int = 20

    def write(self) -> Report:
        summarizer = Summarizer(self.step, self.merger, self.goal)
        parts = [Part(self.earlier_report, is_earlier_report=True)] if self.earlier_report else []
        parts += summarizer.parts(self.finished)
        try:
            report = Levels(self.step, self.merger, self.goal).merge(
                parts, self._text if self.schema is None else self._value
            )
        except BudgetSpent:
            if self.schema is not None:  # a program could not tell a value made from excerpts from a whole one
                raise
            report = replace(self, most_missing=1)._within_budget(parts)
        return replace(report, warnings=summarizer.warnings() + report.warnings)

    def _within_budget(self, parts: list[Part]) -> Report:
        """From ever shorter excerpts, until what is left of the budget covers the request."""
        most = longest = max(len(part.text) for part in parts)
        while True:
            cut = [part if part.is_earlier_report else replace(part, text=excerpt(part.text, most)) for part in parts]
            try:
                report = self._text(cut)
            except BudgetSpent:
                if (most := most // 2) < _LEAST_EXCERPT_CHARS:
                    raise
            else:
                warning = f"The budget let the merge see only {most:,} characters of each output."
                return replace(report, warnings=[warning, *report.warnings]) if most < longest else report

    def value_in(self, output: str | None) -> Report | None:
        """The typed result, if the task that writes the report has already given it."""
        if output is not None:
            with suppress(BadReply, ValueError):
                value = parse_json(output, self._of_the_right_type)
                self._check(value)
                return Report(fenced_json(value), value)
        return None

    def _text(self, parts: list[Part]) -> Report:
        step = cast(Step, StreamedStep(self.step))
        request = self._request("merge", parts)
        draft = ask_text(step, key_for("merge", request.messages), request)
        untraced = self._untraced(draft)
        cited = self.untraced_citations(draft)
        if not untraced and not ((cited.sources or cited.quotes) and self.may_add_call()):
            return Report(draft)
        text = render("merge_repair", figures=untraced, sources=cited.sources, quotes=cited.quotes)
        complaint = {"role": "user", "content": text}
        messages = [*request.messages, {"role": "assistant", "content": draft}, complaint]
        try:
            repaired = ask_text(step, key_for("repair", messages), replace(request, messages=messages))
        except ModelError as error:
            return Report(draft, untraced=untraced, warnings=[f"The report could not be repaired: {error}"])
        return Report(repaired, untraced=self._untraced(repaired))

    def _value(self, parts: list[Part]) -> Report:
        request = self._request("merge_typed", parts)
        key = key_for("merge", request.messages)
        value = ask_json(self.step, key, request, self._of_the_right_type, check=self._check)
        return Report(fenced_json(value), value, self._untraced(" ;\n".join(_leaves(value))))

    def _request(self, prompt: str, parts: list[Part]) -> Request:
        system = render(prompt, instructions=self.merger.instructions, schema=self.schema)
        missing = {"missing": self.missing, "most_missing": self.most_missing}
        user = render("merge_request", goal=self.goal, parts=parts, revises=self.earlier_report, **missing)
        return Request(role=self.merger, purpose="merge", messages=conversation(system, user), schema=self.schema)

    def _of_the_right_type(self, value: Any) -> Any:
        # Only the type picks the value out of a reply. Otherwise a part that fits could pass for the whole.
        if self.schema and "type" in self.schema and (errors := schema_errors({"type": self.schema["type"]}, value)):
            raise ValueError(errors[0])
        return value

    def _check(self, value: Any) -> None:
        json.dumps(value, allow_nan=False)
        if errors := schema_errors(self.schema or {}, value):
            raise ValueError(f"The value does not fit the schema: {'; '.join(errors)}")
        if self.check_output:
            try:
                self.check_output(value)
            except ValueError:
                raise
            except Exception as error:  # A user's validator may raise anything at a value that it did not foresee.
                raise ValueError(f"Checking the value raised {type(error).__name__}: {error}") from error

    def _untraced(self, text: str) -> list[str]:
        sources = [self.earlier_report or "", *(task.reason for task in self.missing)]
        sources += [source for task in self.finished for source in task.sources]
        outputs = [task.output for task in self.finished]
        ids = [task.task_id for task in self.finished] + [task.task_id for task in self.missing]
        figures = unfounded_figures(text, goal=self.goal, outputs=outputs, sources=sources, task_ids=ids)
        return [figure.text for figure in figures]


def _json_in(text: str) -> Any:
    """The value, if the text is nothing but JSON, fenced or not."""
    try:
        return json.loads(text.strip().removeprefix("```json").removeprefix("```").removesuffix("```"))
    except (ValueError, RecursionError):
        return None


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield str(value)
