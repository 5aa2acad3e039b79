import json
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from fleet.cli import cli
from fleet.testing.endpoint import Http, ScriptedEndpoint
from tests.memory.conftest import ScriptedEmbedder


@pytest.fixture
def fleet_memory(redis_server, keys):
    def run(*arguments, **environment):
        environment = {"FLEET_REDIS_URL": redis_server.url, "FLEET_PREFIX": keys.prefix, **environment}
        return CliRunner().invoke(cli, ["memory", *arguments], env=environment, catch_exceptions=False)

    return run


def test_the_manuals_commands_work(fleet_memory):
    page = (Path(__file__).parents[2] / "docs/memory.md").read_text(encoding="utf-8")
    commands = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].splitlines()
    *_, found, listed = results = [fleet_memory(*shlex.split(command)[2:]) for command in commands]
    assert {result.exit_code for result in results} == {0}
    assert "Refunds are given within 30 days" in found.stdout
    assert [item["scope"] for item in json.loads(listed.stdout)] == ["acme", None]


def test_an_item_is_forgotten_by_the_id_that_add_printed(fleet_memory):
    added = fleet_memory("add", "Prices are \x1b[2Jnet")
    assert "enabled = true" in added.stderr
    assert "Prices are \\x1b[2Jnet" in fleet_memory("list").stdout
    forgotten = fleet_memory("forget", added.stdout.strip(), "404", "--json")
    assert json.loads(forgotten.stdout) == {"forgotten": [added.stdout.strip()]}
    assert (forgotten.exit_code, "No item has the id 404" in forgotten.stderr) == (2, True)
    assert json.loads(fleet_memory("search", "prices", "--json").stdout) == []


def test_a_new_embedding_model_is_announced_and_reindexed_through_the_endpoint(fleet_memory):
    def embeddings(call):
        vectors = ScriptedEmbedder()(call.body["input"], None)
        return Http(body={"data": [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]})

    fleet_memory("add", "The price is 40")
    Path("fleet.toml").write_text('[memory]\nembedding_model = "small"')
    with ScriptedEndpoint(embeddings) as endpoint:
        place = {"OPENAI_BASE_URL": endpoint.url, "OPENAI_API_KEY": "key"}
        assert "fleet memory reindex" in fleet_memory("list", **place).stderr
        assert json.loads(fleet_memory("reindex", "--json", **place).stdout) == {"reindexed": 1}
        found = fleet_memory("search", "cost", **place)
        assert ("The price is 40" in found.stdout, found.stderr) == (True, "")
        endpoint.script = lambda call: Http(404, {"error": {"message": "no such model"}})
        failed = fleet_memory("reindex", **place)
        assert (failed.exit_code, "no item was lost" in failed.stderr) == (1, True)


def test_reading_an_unused_private_memory_creates_nothing(fleet_memory):
    assert json.loads(fleet_memory("list", "--json", FLEET_REDIS_URL=None).stdout) == []
    assert not Path(".fleet").exists()
