"""What the memory keeps of a task that has ended."""

import re

from fleet.agents.asking import ask_text, conversation
from fleet.agents.prompts import render
from fleet.agents.step import Step
from fleet.models.errors import ModelError
from fleet.models.exchange import Request
from fleet.plans.schema import Task
from fleet.settings import Role

# An output within both limits can stand for its conclusion.
SHORT_CHARS = 300
MAX_SENTENCES = 3
_GOAL_CHARS = 200
_CONCLUSION_CHARS = 700
_QUOTED_CHARS = 12_000
# A full stop before a small letter or a digit, or after a single letter or a title, ends an abbreviation.
_SENTENCE_END = re.compile(r"(?<!\b[A-Za-z])(?<!\b[DM]r)(?<!\bvs)[.!?](?= [^a-z\d])|[。！？](?=.)")


def conclude(step: Step, *, role: Role, task: Task, output: str | None, error: str | None) -> str:
    """A few sentences from a task's final output, or the cause of its failure. Raises ModelError."""
    goal = _cut(task.goal, _GOAL_CHARS).rstrip(".。")
    if error is not None or output is None:
        # Whatever a failed task wrote was never accepted.
        return f"{goal}: failed. {_cut(error or 'No cause was recorded.', SHORT_CHARS)}"
    line = " ".join(output.split())
    if not line:
        return ""
    if len(output) > _QUOTED_CHARS:
        # Findings stand at the start or at the end.
        output = f"{output[: _QUOTED_CHARS // 2]}\n[…]\n{output[-_QUOTED_CHARS // 2 :]}"
    material = render("conclusion_material", goal=task.goal[:_QUOTED_CHARS], output=output)
    request = Request(role=role, purpose="summarize", messages=conversation(render("conclusion"), material))
    try:
        summary = ask_text(step, "conclusion", request)
    except ModelError:
        if len(line) > SHORT_CHARS or _first_sentences(line) != line:
            raise
        return f"{goal}: {line}"
    return _cut(_first_sentences(" ".join(summary.split())), _CONCLUSION_CHARS)


def _first_sentences(line: str) -> str:
    ends = [found.end() for found in _SENTENCE_END.finditer(line)]
    return line[: ends[MAX_SENTENCES - 1]] if len(ends) >= MAX_SENTENCES else line


def _cut(text: str, chars: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= chars else line[: chars - 1] + "…"
