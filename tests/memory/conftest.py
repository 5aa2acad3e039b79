import pytest

from fleet.memory.shared import SharedMemory
from fleet.settings import Settings

TOPICS = (("price", "cost", "charges", "价格"), ("backup", "disk"), ("leave", "parents"))


class ScriptedEmbedder:
    """A stand-in for a model: one axis for each topic, and a last one for everything else."""

    def __init__(self, *, padding=0):
        self.padding = padding
        self.calls = []
        self.fault = None

    def __call__(self, texts, caller):
        if self.fault:
            raise self.fault
        self.calls.append((texts, caller))
        axes = [[3.0 * any(word in text.lower() for word in topic) for topic in TOPICS] for text in texts]
        return [[*vector, float(not any(vector)), *[0.0] * self.padding] for vector in axes]


@pytest.fixture
def open_memory(redis_client, keys):
    """Each memory that this opens shares nothing with the others but Redis, as in another process."""

    def open_memory(embed=None, **options):
        options = {"embedding_model": "small" if embed else None, **options}
        return SharedMemory(Settings(memory=options), redis_client, keys, embed)

    return open_memory


@pytest.fixture(params=["keywords", "vectors"])
def memory(request, open_memory):
    return open_memory(ScriptedEmbedder() if request.param == "vectors" else None)


@pytest.fixture
def remember(redis_client, keys):
    def remember(memory, text, *, scope="", run="first", task="a", failed=False, caller=None):
        redis_client.hset(keys.run(run, "record"), "status", "running")
        return memory.remember(text, scope=scope, run_id=run, task_id=task, failed=failed, caller=caller)

    return remember
