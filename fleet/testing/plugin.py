"""The pytest fixture. Installing Fleet registers it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from fleet.client import Fleet
    from fleet.testing.model import ScriptedModel


@pytest.fixture
def fleet_model(request: pytest.FixtureRequest) -> Iterator[Callable[["Fleet"], "ScriptedModel"]]:
    """`model = fleet_model(fleet)` gives that Fleet a strict scripted model and a private Redis, for one test."""
    from fleet.testing.harness import scripted

    failed_before = request.session.testsfailed
    with ExitStack() as stack:
        yield lambda fleet: stack.enter_context(scripted(fleet))
        if request.session.testsfailed > failed_before:
            with suppress(AssertionError):  # unused replies would only repeat the test's own failure
                stack.close()
