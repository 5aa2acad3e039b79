"""Summarizing long outputs, and putting back the figures and sources that a summary drops."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from fleet.agents.asking import ask_text, conversation
from fleet.agents.prompts import render
from fleet.agents.report.figures import find_urls, untraced_figures
from fleet.agents.report.material import Finished, Part, excerpt, key_for, pieces
from fleet.agents.step import Step
from fleet.models.errors import BudgetSpent, ContextOverflow, ModelError
from fleet.models.exchange import Request
from fleet.settings import Role

LONG_OUTPUT_CHARS = 2_000
PIECE_CHARS = 48_000
# For dropped figures, and again for dropped addresses. Without a bound, a table of numbers would come back whole.
RESTORED_CHARS = 1_500
_GOAL_CHARS = 300
_NAMES_SHOWN = 10


@dataclass
class Summarizer:
    step: Step
    merger: Role
    goal: str
    _failed: dict[str, ModelError] = field(default_factory=dict)
    _thinned: set[str] = field(default_factory=set)
    _spent: BudgetSpent | None = None

    def parts(self, finished: Sequence[Finished]) -> list[Part]:
        """One part for each task: its output if that is short, or else a summary."""
        long = [task for task in finished if len(task.output) > LONG_OUTPUT_CHARS and not task.is_summary]
        jobs = [(task, piece) for task in long for piece in enumerate(pieces(task.output, PIECE_CHARS))]
        results = self.step.parallel(lambda job: self._summarize(job[0], *job[1]), jobs) if jobs else []
        summaries: dict[str, list[str]] = {}
        for (task, _), summary in zip(jobs, results, strict=True):
            summaries.setdefault(task.task_id, []).append(summary)
        return [
            Part("\n\n".join(summaries.get(task.task_id, [task.output])), task.task_id, excerpt(task.goal, _GOAL_CHARS))
            for task in finished
        ]

    def warnings(self) -> list[str]:
        found = []
        if self._failed:
            names = sorted(self._failed)
            cause = self._failed[names[0]]
            found.append(f"The merge saw only an excerpt of {_tasks(names)}, since the summary failed: {cause}")
        if self._thinned:
            found.append(f"The merge did not see every figure and source of {_tasks(sorted(self._thinned))}.")
        return found

    def _summarize(self, task: Finished, number: int, text: str) -> str:
        if len(text) <= LONG_OUTPUT_CHARS:
            return text
        prompt = render("summarize_request", goal=self.goal, task=task, text=text, whole=text == task.output)
        messages = conversation(render("summarize"), prompt)
        try:
            if self._spent:
                raise BudgetSpent(str(self._spent))
            request = Request(role=self.merger, purpose="summarize", messages=messages)
            summary = ask_text(self.step, key_for(f"summarize:{number}", messages), request)
        except ModelError as error:
            if isinstance(error, ContextOverflow):
                halves = pieces(text, max(LONG_OUTPUT_CHARS, len(text) * 3 // 5))
                return "\n\n".join(self._summarize(task, number, half) for half in halves)
            if isinstance(error, BudgetSpent):
                self._spent = error
            self._failed[task.task_id] = error
            summary = excerpt(text, LONG_OUTPUT_CHARS)
        return self._restore(task, text, summary)

    def _restore(self, task: Finished, text: str, summary: str) -> str:
        cited = set(find_urls(summary))
        urls = [url for url in find_urls(text) if url not in cited]
        figures = [_in_context(text, figure.start, len(figure.text)) for figure in untraced_figures(text, [summary])]
        lines = [summary]
        for heading, dropped in (("Further figures, in their context:", figures), ("Further sources:", urls)):
            distinct = list(dict.fromkeys(dropped))
            kept = distinct[: bisect_right(list(accumulate(map(len, distinct))), RESTORED_CHARS)]
            lines += [heading, *(f"- {item}" for item in kept)] if dropped else []
            if left_out := len(distinct) - len(kept):
                lines.append(f"- ({left_out:,} more stand only in the task's full output.)")
                self._thinned.add(task.task_id)
        return "\n".join(lines)


def _in_context(text: str, start: int, length: int) -> str:
    before = text[max(0, start - 50) : start].rpartition("\n")[2].rpartition(". ")[2].rpartition("。")[2]
    after = text[start + length : start + length + 30].partition("\n")[0].partition(". ")[0].partition("。")[0]
    # A number that the window cuts would read as another number.
    before = before.lstrip("0123456789.,") if len(before) == 50 else before
    after = after.rstrip("0123456789.,") if len(after) == 30 else after
    return f"{before}{text[start : start + length]}{after}".strip()


def _tasks(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ("task " if len(names) == 1 else "tasks ") + ", ".join(map(repr, names[:_NAMES_SHOWN])) + more
