"""Several items in one call. Answers are matched by id, and only what is missing, doubled or wrong is asked again."""

import hashlib
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fleet.agents.attempts import Failed, run_attempts
from fleet.agents.items.answers import AnswerForm
from fleet.agents.items.content import Content
from fleet.agents.items.prompts import shared_request
from fleet.agents.step import Step
from fleet.agents.work.direct import Direct
from fleet.models.errors import BadReply, ContextOverflow
from fleet.models.replies.structured import parse_json
from fleet.settings import Role
from fleet.store.table import ItemAnswer, in_pieces

# One item may be what an endpoint refuses, so a refused call is halved. After this many, and no reply, it is not that.
_MOST_REFUSALS = 15
# Causes that a smaller call may not have.
_SIZE_CAUSES = ("bad_reply", "too_long", "refused", "timeout")


@dataclass
class SharedCalls:
    step: Step
    role: Role
    brief: str
    form: AnswerForm
    # The role's own check of an answer, under a journal key. It raises `Failed`.
    check: Callable[[str, Any], None]
    answers: dict[str, ItemAnswer] = field(default_factory=dict)
    # Why items failed, in one word.
    cause: str | None = None
    _faults: dict[str, str] = field(default_factory=dict)
    _tries: Counter[str] = field(default_factory=Counter)

    def run(self, contents: Sequence[Content]) -> None:
        """Gives each item an answer, or an error."""
        calls, refusals, has_replied = deque([list(contents)]), 0, False
        while calls:
            call = calls.popleft()
            name = " ".join(f"{each.item.key}/{self._tries[each.item.id]}" for each in call)
            key = hashlib.sha256(name.encode()).hexdigest()[:12]
            try:
                text = self._ask(key, call)
            except Failed as failed:
                refusals += failed.cause == "refused"
                if failed.cause not in _SIZE_CAUSES or (refusals >= _MOST_REFUSALS and not has_replied):
                    self._give_up([each for rest in (call, *calls) for each in rest], str(failed), failed.cause)
                    return
                if len(call) > 1:
                    calls += in_pieces(call, (len(call) + 1) // 2)
                elif failed.cause == "bad_reply":
                    self._faults[call[0].item.id] = str(failed)
                    calls += self._again(call, 1)
                else:
                    self._give_up(call, str(failed), failed.cause)
            else:
                has_replied = True
                calls += self._again(self._take(key, text, call), (len(call) + 1) // 2)

    def _ask(self, key: str, call: list[Content]) -> str:
        """Outages are tried again as a task's are."""
        request = shared_request(self.role, self.brief, self.form, call, self._faults)

        def draft(attempt: str) -> str:
            try:
                return self.step.complete(attempt, request).text
            except (BadReply, ContextOverflow) as error:
                cause = "bad_reply" if isinstance(error, BadReply) else "too_long"
                raise Failed(str(error), cause=cause, final=True) from None

        attempts = partial(run_attempts, retries=self.role.retries, seconds=self.role.soft_time_limit, within=1)
        return str(attempts(self.step, Direct(draft), lambda text, *_: text, prefix=f"{key}/"))

    def _take(self, key: str, text: str, call: list[Content]) -> list[Content]:
        """Keeps the good answers, and gives the items that have none."""
        try:
            given, unanswered = parse_json(text, _by_id), "The reply had no answer for it."
        except BadReply as error:
            given, unanswered = {}, str(error)
        for each in call:
            values = given.get(each.item.id, [])
            try:
                if len(values) != 1:
                    raise ValueError(f"The reply had {len(values)} answers for it." if values else unanswered)
                answer = self.form.read(values[0], each)
                self.check(f"{key}/{each.item.key}", values[0])
                self.answers[each.item.id] = answer
            except (ValueError, Failed) as error:
                self._faults[each.item.id] = str(error)
        return [each for each in call if each.item.id not in self.answers]

    def _again(self, wrong: list[Content], size: int) -> list[list[Content]]:
        """An item has its last try alone, so that it never fails through another's fault."""
        together, alone = list[Content](), list[Content]()
        for each in wrong:
            self._tries[each.item.id] += 1
            tries_left = self.role.retries + 1 - self._tries[each.item.id]
            if not tries_left:
                self._give_up([each], self._faults[each.item.id], "rejected")
            else:
                (together if tries_left > 1 else alone).append(each)
        return [*in_pieces(together, size), *in_pieces(alone, 1)]

    def _give_up(self, contents: list[Content], error: str, cause: str) -> None:
        self.answers |= {each.item.id: ItemAnswer(error=error) for each in contents}
        self.cause = cause


def _by_id(reply: Any) -> dict[str, list[Any]]:
    entries = reply.get("items") if isinstance(reply, dict) else reply
    given = defaultdict(list)
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict) and "id" in entry:
            # Small models put the answer's fields beside its id.
            beside = {key: part for key, part in entry.items() if key != "id"}
            given[str(entry["id"])].append(entry.get("value", beside or None))
    if not given:
        raise ValueError('The reply must be {"items": [{"id": ..., "value": ...}]}.')
    return given
