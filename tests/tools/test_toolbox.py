import asyncio
import contextlib
import datetime
import functools
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from fleet.errors import SettingsError
from fleet.settings import Role, Settings
from fleet.threads import pool
from fleet.tools.definition import ToolContext, ToolError, as_tool, tool
from fleet.tools.toolbox import Toolbox
from tests.support.waiting import wait_until

CONTEXT = ToolContext(run_id="r", task_id="t", context={"user": 7}, idempotency_key="key", workspace=None)


class Address(BaseModel):
    city: str


def ship(
    to: Address,
    context: "ToolContext",
    on: datetime.date,
    count: Annotated[int, Field(gt=0)] = 1,
    schema: Literal["fast", "slow"] = "slow",
) -> "OnlyForTypeCheckers":  # noqa: F821
    """Ship a parcel.

    Args:
        count: How many.
    """
    return {"to": to, "day": on.isoweekday(), "count": count, "user": context.context["user"], "how": schema}


@pytest.fixture
def toolbox():
    toolbox = Toolbox(Settings(worker={"tool_threads": 2}))
    yield toolbox
    toolbox.close()


@pytest.fixture
def gate():
    yield (gate := threading.Event())
    gate.set()


def call(toolbox, function, **options):
    return toolbox.call(as_tool(function, name="probe", description="A probe.", **options), {}, CONTEXT)


def test_the_schema_comes_from_the_signature_and_docstring_without_the_context():
    definition = as_tool(ship).definition
    assert (definition["name"], definition["description"]) == ("ship", "Ship a parcel.")
    assert list(definition["parameters"]["properties"]) == ["to", "on", "count", "schema"]
    assert definition["parameters"]["required"] == ["to", "on"]
    count = {"type": "integer", "default": 1, "exclusiveMinimum": 0, "description": "How many."}
    assert definition["parameters"]["properties"]["count"] == count


def test_arguments_become_their_types_and_the_result_becomes_json(toolbox):
    arguments = {"to": {"city": "北京"}, "on": "2026-01-05", "count": "2", "schema": None}
    result = toolbox.call(as_tool(ship), arguments, CONTEXT)
    assert result.text == '{"to":{"city":"北京"},"day":1,"count":2,"user":7,"how":"slow"}'


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"count": 0}, "count: Input should be greater"), ({"to": {}}, "to.city"), ({"context": {}}, "context: Extra")],
)
def test_wrong_arguments_go_back_to_the_model(toolbox, change, cause):
    result = toolbox.call(as_tool(ship), {"to": {"city": "x"}, "on": "2026-01-05", **change}, CONTEXT)
    assert result.failed
    assert cause in result.text


def test_what_a_partial_fixes_is_not_the_models_to_choose():
    assert "count" not in as_tool(functools.partial(ship, count=3)).parameters["properties"]


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (ToolError("No such order."), "No such order."),
        (KeyError("id"), "KeyError: 'id'"),
        (TimeoutError("its own"), "TimeoutError: its own"),
        (SystemExit(1), "RuntimeError: It ended with SystemExit(1)."),
    ],
)
def test_whatever_a_tool_raises_goes_back_to_the_model(toolbox, error, text):
    def fail():
        raise error

    result = call(toolbox, fail)
    assert (result.text, result.failed, result.unknown) == (text, True, False)


@pytest.mark.parametrize(("value", "text"), [(None, "Done."), ("a\udc80", "a?"), (range(3), "[0,1,2]"), (0, "0")])
def test_any_value_becomes_text(toolbox, value, text):
    assert call(toolbox, lambda: value).text == text


def test_hung_tools_are_abandoned_and_do_not_use_up_the_pool(toolbox, gate):
    for _ in range(5):
        result = call(toolbox, lambda: gate.wait(), timeout=0.01)
        assert (result.failed, result.unknown) == (True, True)
    assert call(toolbox, lambda: "served").text == "served"


def test_a_function_that_always_hangs_is_refused_until_its_calls_end(toolbox, gate, monkeypatch):
    monkeypatch.setattr(pool, "MAX_ABANDONED", 2)
    results = [call(toolbox, lambda: gate.wait(), timeout=0.01) for _ in range(3)]
    assert [result.unknown for result in results] == [True, True, False]
    assert "still hang" in results[-1].text
    gate.set()
    wait_until(lambda: not call(toolbox, lambda: "back").failed)


def test_the_pool_is_bounded_and_waiting_for_it_is_not_on_the_tools_clock(toolbox, gate):
    running = []
    with ThreadPoolExecutor(3) as callers:
        for _ in range(2):
            callers.submit(call, toolbox, lambda: running.append(1) or gate.wait(), timeout=0)
        wait_until(lambda: len(running) == 2)
        queued = callers.submit(call, toolbox, lambda: gate.is_set(), timeout=1)
        with pytest.raises(TimeoutError):
            queued.result(timeout=1.2)
        gate.set()
        assert queued.result().text == "true"


def test_an_async_tool_runs_and_is_cancelled_at_its_limit(toolbox):
    cancelled = threading.Event()

    async def quick():
        return "quick"

    async def slow():
        try:
            await asyncio.sleep(600)
        finally:
            cancelled.set()

    assert call(toolbox, quick).text == "quick"
    assert call(toolbox, slow, timeout=0.05).unknown
    wait_until(cancelled.is_set)


def test_wrappers_surround_the_function_on_its_own_thread(toolbox):
    steps = []

    @contextlib.contextmanager
    def wrapper():
        steps.append(threading.get_ident())
        yield
        steps.append(threading.get_ident())

    toolbox.wrappers.append(wrapper)
    thread = toolbox.run_function(threading.get_ident, seconds=0)
    assert steps == [thread, thread]
    assert thread != threading.get_ident()


def test_a_plain_function_raises_its_own_error_or_times_out(toolbox, gate):
    assert toolbox.run_function("math:sqrt", 9, seconds=0) == 3
    with pytest.raises(ValueError, match="invalid literal"):
        toolbox.run_function(int, "x", seconds=0)
    with pytest.raises(TimeoutError):
        toolbox.run_function(gate.wait, seconds=0.01)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_pool_works_after_a_fork(toolbox):
    toolbox.run_function(int, seconds=0)
    if (child := os.fork()) == 0:
        try:
            os._exit(toolbox.run_function(int, "7", seconds=30))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_a_role_has_what_its_allow_list_names(toolbox, tmp_path, monkeypatch):
    (tmp_path / "shop_tools.py").write_text('def refund(order: int):\n    """Refund an order."""\n')
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    names = ["read_file", "write_note", "web_search", "shop_tools:refund", ship]
    role = Role("clerk", tools=names, approve=["shop_tools:refund", "ship"])
    tools = toolbox.for_role(role)
    assert list(tools) == ["read_file", "refund", "ship"]
    assert [toolbox.needs_approval(role, tool) for tool in tools.values()] == [False, True, True]


def undocumented(query: str):
    pass


def takes_a_lock(lock: threading.Thread):
    """Cannot come from JSON."""


@tool(name="ship", unsafe=True, timeout=5)
def namesake():
    """Ship too."""


def test_the_decorator_sets_options_and_leaves_a_plain_function():
    made = as_tool(namesake)
    assert (made.name, made.unsafe, made.timeout, made.function) == ("ship", True, 5, namesake)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tools": ["read_files"]}, "did you mean 'read_file'"),
        ({"tools": ["no_such_module:f"]}, "Cannot load"),
        ({"tools": ["math:pi"]}, "not a function"),
        ({"tools": [undocumented]}, "needs a docstring"),
        ({"tools": [takes_a_lock]}, "cannot fill in"),
        ({"tools": [lambda: 1]}, "cannot be a tool's name"),
        ({"tools": [ship, namesake]}, "two tools are called 'ship'"),
        ({"tools": [ship], "approve": ["shipp"]}, "did you mean 'ship'"),
        ({"check": "math:nothing"}, "Cannot load"),
    ],
)
def test_a_wrong_role_is_refused_with_the_cause(toolbox, options, cause):
    with pytest.raises(SettingsError, match=f"Role 'clerk'.*{cause}"):
        toolbox.check(Role("clerk", **options))
