"""Putting a run's questions and approvals to the person at the terminal."""

import json
import sys
import tempfile
from pathlib import Path

import click

from fleet.cli.options import login_name
from fleet.cli.outcome import describe_call, describe_cost
from fleet.cli.text import tell
from fleet.errors import Conflict, InputError
from fleet.plans.graph import as_text
from fleet.plans.reading import dump_plan, read_plan
from fleet.results import Approval, RunResult
from fleet.run import Run


def has_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty()) and sys.stderr.isatty()


class Asker:
    """Asks each thing once. What the person puts off stays waiting."""

    def __init__(self, run: Run, *, approvals: bool) -> None:
        self._run = run
        self._takes_approvals = approvals
        self._put_off: set[str] = set()

    def next_request(self, result: RunResult) -> str | Approval | None:
        if result.question and result.question not in self._put_off:
            return result.question
        approvals = result.approvals if self._takes_approvals else []
        return next((approval for approval in approvals if approval.id not in self._put_off), None)

    def ask(self, request: str | Approval) -> None:
        try:
            if isinstance(request, str):
                self._ask_question(request)
            elif request.task_id is None:
                self._ask_about_plan(request)
            else:
                self._ask_about_call(request)
        except (Conflict, InputError) as error:  # settled elsewhere meanwhile, expired, or not acceptable
            tell(str(error))

    def _ask_question(self, question: str) -> None:
        tell(f"Question: {question}")
        if answer := _read("Your answer (empty for later): "):
            self._run.answer(answer, by=login_name())
        else:
            self._put_off.add(question)

    def _ask_about_call(self, approval: Approval) -> None:
        tell("\n".join([describe_call(approval), *describe_cost(approval)]))
        self._settle(approval, _choose("Allow it?", "yes", "no", "later"))

    def _ask_about_plan(self, approval: Approval) -> None:
        plan = self._run.plan()
        if plan is None:
            return
        tell("\n".join([as_text(plan.tasks), *describe_cost(approval)]))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "plan.json"
            path.write_text(json.dumps(dump_plan(plan), indent=2, ensure_ascii=False), encoding="utf-8")
            while (choice := _choose("Run this plan?", "yes", "no", "edit", "later")) in ("yes", "edit"):
                try:
                    if choice == "yes":
                        self._run.approve(plan=read_plan(path), by=login_name())
                        return
                    click.edit(filename=str(path))
                    tell(as_text(read_plan(path).tasks))
                except (ValueError, click.ClickException) as error:  # the edit is kept, to be mended
                    tell(str(error))
        self._settle(approval, choice)

    def _settle(self, approval: Approval, choice: str) -> None:
        call = approval.id if approval.task_id else None
        if choice == "yes":
            self._run.approve(approval.task_id, call=call, by=login_name())
        elif choice == "no":
            self._run.reject(approval.task_id, call=call, reason=_read("Why not? ") or "", by=login_name())
        else:
            self._put_off.add(approval.id)


def _choose(question: str, *choices: str) -> str:
    """There is no default, so that a stray Enter allows nothing."""
    menu = ", ".join(f"[{choice[0]}]{choice[1:]}" for choice in choices)
    while (typed := _read(f"{question} {menu}: ")) is not None:
        for choice in choices:
            if typed.lower() in (choice, choice[0]):
                return choice
    return "later"


def _read(prompt: str) -> str | None:
    """None at the end of input. The prompt goes to stderr, since stdout may be a file."""
    print(prompt, end="", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    return line.strip() if line else None
