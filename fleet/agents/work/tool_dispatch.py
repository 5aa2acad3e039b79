"""The tools of one task: its allow-list, approvals, side effects and long results."""

import hashlib
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from fleet.agents.attempts import Failed
from fleet.agents.step import Ask, Step, Waiting
from fleet.models.exchange import ToolCall
from fleet.text.names import unknown_name
from fleet.tools.definition import Picture, Tool, ToolContext, ToolError, ToolResult, as_tool
from fleet.tools.toolbox import Toolbox

PAGE_CHARS = 16_000
STARTED = "/started"
_ASKED = "/asked"


def signature(call: ToolCall) -> str:
    """Equal for calls of one tool with the same arguments."""
    return hashlib.sha256(json.dumps([call.name, call.arguments], sort_keys=True).encode()).hexdigest()[:24]


@dataclass
class ToolDispatcher:
    step: Step
    toolbox: Toolbox
    # Its `idempotency_key` is the task's, and each call's is derived from it.
    context: ToolContext
    allowed: dict[str, Tool]
    approve: Collection[str]
    references: Mapping[str, str]
    redact: Callable[[str], str]
    is_paging: bool = False

    @property
    def tools(self) -> dict[str, Tool]:
        """`read_reference` is offered only once there is something to read with it."""
        if self.references or self.is_paging:
            return {**self.allowed, "read_reference": self._reader}
        return self.allowed

    def run(self, key: str, calls: Sequence[ToolCall], earlier: list[str]) -> list[ToolResult]:
        """The results of one turn's calls. `earlier` has the signatures of this attempt's calls, and gains these."""
        results: list[ToolResult] = []
        asks, together = [], list[Callable[[], ToolResult]]()

        def run_together() -> None:
            results.extend(self.step.parallel(lambda job: job(), together))
            together.clear()

        for index, call in enumerate(calls):
            call_key, repeats = f"{key}/{index}", earlier.count(signature(call))
            earlier.append(signature(call))
            ask_id = self.step.ask_id(call_key)
            decision = self.step.recorded(f"decision/{ask_id}")
            tool = self.tools.get(call.name)
            is_parallel = tool is not None and tool.parallel and self.toolbox.runs_in_parallel and not decision
            if not is_parallel:  # it may change what the calls before it read
                run_together()
            if decision is None and (asked := self._asking(call_key, call)):
                asks.append(Ask(id=ask_id, kind="tool", tool=call.name, arguments=call.arguments, text=asked["why"]))
            elif is_parallel:
                together.append(partial(self._result, call_key, call, repeats, None))
            else:
                results.append(self._result(call_key, call, repeats, decision))
        run_together()
        if asks:
            raise Waiting(*asks)
        return results

    def shown(self, key: str, result: ToolResult) -> str:
        """What the model reads of the result that is recorded under `key`."""
        if result.readings and not result.failed:  # The file tools end their own parts.
            return result.text
        self.is_paging |= len(result.text) > PAGE_CHARS
        return ("Error: " if result.failed else "") + _page(key, result.text, 0)

    def image(self, picture: Picture) -> dict[str, Any] | None:
        from fleet.tools.pictures import image_part

        return image_part(picture, self.context.workspace)

    def _asking(self, key: str, call: ToolCall) -> dict[str, Any] | None:
        """Whether the call waits for a person. The journal holds over this worker's settings, which may differ."""
        if call.fault or self.step.recorded(key) or self.step.recorded(key + STARTED):
            return None
        if asked := self.step.recorded(key + _ASKED):
            return dict(asked)
        tool = self.tools.get(call.name)
        maker = self.step.made_before(key, signature(call)) if tool and tool.unsafe else None
        if maker is None and call.name not in self.approve:
            return None
        why = maker and f"This call was already made in task {maker}, and it is unsafe to repeat."
        return self.step.once(key + _ASKED, lambda: {"why": why})

    def _result(self, key: str, call: ToolCall, repeats: int, decision: dict[str, Any] | None) -> ToolResult:
        def produce() -> dict[str, Any]:
            if self.step.recorded(key + STARTED):
                raise self._unknown(key, call.name, "Its worker stopped during the call.")
            result = self._refusal(call, decision) or self._call(key, call, repeats, is_approved=bool(decision))
            stored = result.model_dump(exclude={"readings", "images"})
            stored |= result.model_dump(mode="json", include={"readings", "images"}, exclude_defaults=True)
            return {**stored, "text": self.redact(result.text), "tool": call.name}

        result = ToolResult.model_validate(self.step.once(key, produce, kind="tool"))
        if result.unknown and self.step.recorded(key + STARTED):
            raise self._unknown(key, call.name, result.text)
        return result

    def _refusal(self, call: ToolCall, decision: dict[str, Any] | None) -> ToolResult | None:
        if call.name not in self.tools:
            text = f"This task is not allowed that tool: {unknown_name('tool', call.name, self.tools)}."
        elif call.fault:
            text = call.fault
        elif decision and decision.get("expired"):
            text = "This call needs a person's approval, and the wait for it expired. It was not made."
        elif decision and not decision["approved"]:
            text = f"A person rejected this call, so it was not made. {decision['reason']}".strip()
        else:
            return None
        return ToolResult(text=text, failed=True)

    def _call(self, key: str, call: ToolCall, repeats: int, *, is_approved: bool) -> ToolResult:
        tool = self.tools[call.name]
        name = f"{self.context.idempotency_key}/{signature(call)}/{repeats}"
        context = replace(self.context, idempotency_key=hashlib.sha256(name.encode()).hexdigest()[:32])
        if not tool.unsafe and not is_approved:
            return self._through_outages(tool, call, context)
        started = {"name": call.name, "signature": signature(call), "unsafe": tool.unsafe}
        self.step.once(key + STARTED, lambda: started, kind="unsafe" if tool.unsafe else "note")
        with self.step.if_time_is_up(self._unknown(key, call.name, "The task timed out during the call.")):
            return self.toolbox.call(tool, call.arguments, context)

    def _through_outages(self, tool: Tool, call: ToolCall, context: ToolContext) -> ToolResult:
        """A call that ran out of time while Redis was away is made again, rather than have the model pay a turn."""
        while True:
            outages = context.workspace.outages
            result = self.toolbox.call(tool, call.arguments, context)
            if not result.failed or context.workspace.outages == outages:
                return result

    def _unknown(self, key: str, name: str, why: str) -> Failed:
        started = self.step.recorded(key + STARTED)  # in format 1, only the tool's name
        rule = "unsafe to repeat" if isinstance(started, str) or started["unsafe"] else "approved to run once"
        reason = f"The result of {name} is unknown, and it is {rule}, so it was not run again. {why}"
        return Failed(reason, cause="unknown_effect", final=True)

    @cached_property
    def _reader(self) -> Tool:
        def read_reference(reference: str, offset: int = 0) -> str:
            """Read on in a long text of which you were shown a part.

            Args:
                reference: The reference that came with that part.
                offset: The character to start at.
            """
            recorded = self.step.recorded(reference)
            if isinstance(recorded, dict) and "tool" in recorded:
                return _page(reference, recorded["text"], offset)
            if reference not in self.references:
                raise ToolError(f"There is an {unknown_name('reference', reference, self.references)}.")
            return _page(reference, self.references[reference], offset)

        return as_tool(read_reference, inline=True, timeout=0)


def read_on(reference: str, offset: int, total: int) -> str:
    arguments = f"reference={json.dumps(reference, ensure_ascii=False)}, offset={offset}"
    return f"[{total - offset:,} more characters, of {total:,}. To read on, call read_reference({arguments}).]"


def _page(reference: str, text: str, offset: int) -> str:
    offset = max(offset, 0)
    if len(text) - offset <= PAGE_CHARS:
        return text[offset:]
    end = offset + PAGE_CHARS - 1000  # leaves room for the note, so that a page is never paged again
    return f"{text[offset:end]}\n{read_on(reference, end, len(text))}"
