from contextlib import ExitStack

import pytest

from tests.models.rig import Rig


@pytest.fixture
def rig(redis_client, keys):
    """Makes a gateway with a real Redis, in front of a scripted endpoint."""
    with ExitStack() as stack:
        yield lambda *answers, redis=redis_client, **settings: stack.enter_context(Rig(redis, keys, answers, settings))
