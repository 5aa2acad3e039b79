import inspect
import itertools
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import get_args

import pytest
from anthropic.types import Model
from openai.types.shared import chat_model

from fleet.errors import SettingsError
from fleet.models.endpoints import Redactor, check_models
from fleet.models.errors import BadReply, Refused, TryLater
from fleet.models.probe import probe_endpoints
from fleet.models.quota.usage import read_totals
from fleet.settings import Role, Settings, load_settings
from fleet.settings.roles import layer_roles
from fleet.testing.endpoint import Http, call_tool
from tests.models.rig import KEY, error

LOCAL = {"local": {"base_url": "http://127.0.0.1:1/v1"}}
READY = {"api_key": KEY, "model": "m"}


@pytest.mark.parametrize(
    ("settings", "role", "remedy"),
    [
        ({"model": "m", "base_url": "http://127.0.0.1:1/v1"}, {}, "OPENAI_API_KEY.*any value"),
        ({"model": "m", "api_key": "“sk-abc”"}, {}, "curly quote"),
        ({"api_key": KEY}, {}, "FLEET_MODEL"),
        ({**READY, "base_url": "http://host:port/v1"}, {}, "OPENAI_BASE_URL"),
        ({**READY, "endpoints": LOCAL}, {"endpoint": "locl"}, "did you mean 'local'"),
        ({**READY, "endpoints": LOCAL}, {"fallback": ["local:"]}, r"\[endpoints.local\]"),
        ({"endpoints": {"a": {**LOCAL["local"], "api_key_env": "NO_SUCH_KEY"}}}, {"endpoint": "a"}, "NO_SUCH_KEY"),
        (READY, {}, r'\[prices."m"\]'),
        ({**READY, "model": "gpt-4o", "endpoints": LOCAL}, {"fallback": ["local:small"]}, "price of 'small'"),
    ],
)
def test_what_is_missing_is_named_with_its_remedy(settings, role, remedy):
    with pytest.raises(SettingsError, match=remedy):
        check_models(Settings(**settings), [Role("writer", **role)], need_prices=True)


def test_a_key_written_in_place_of_its_variable_is_refused_unseen():
    with pytest.raises(SettingsError, match="not the key") as caught:
        load_settings({"endpoints": {"a": {**LOCAL["local"], "api_key_env": KEY}}})
    assert KEY not in str(caught.value)


def test_checking_and_making_a_gateway_import_nothing_heavy():
    code = """
import sys
import fleet.models.gateway, fleet.models.probe
from fleet.models.endpoints import check_models
from fleet.settings import Role, Settings
settings = Settings(api_key="k", model="m")
check_models(settings, [Role("writer")], need_prices=False)
check_models(Settings(), [Role("plain", function=len)], need_prices=True)
fleet.models.gateway.Gateway(settings, None, None)
print(sorted({"openai", "httpx2", "genai_prices", "json_repair"} & set(sys.modules)))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_each_endpoint_gets_its_own_key_and_no_other(rig, monkeypatch):
    variables = {"OPENAI_API_KEY": KEY, "OPENAI_ADMIN_KEY": KEY, "OPENAI_ORG_ID": "org", "OTHER_KEY": "other-key\n"}
    for name, value in {**variables, "OPENAI_CUSTOM_HEADERS": f"X-Secret: {KEY}"}.items():
        monkeypatch.setenv(name, value)
    model = rig("done", endpoints={"open": {}, "other": {"api_key_env": "OTHER_KEY"}})
    for endpoint in (None, "open", "other"):
        model.ask(role=Role("writer", endpoint=endpoint, model="m"))
    assert [call.headers.get("authorization") for call in model.calls] == [f"Bearer {KEY}", None, "Bearer other-key"]
    assert [call.headers.get("openai-organization") for call in model.calls] == ["org", None, None]
    assert KEY not in str([call.headers for call in model.calls[1:]])


def test_an_azure_deployment_takes_a_query_and_a_header(rig, monkeypatch):
    monkeypatch.setenv("AZURE_KEY", "azure-key")
    server = rig("done")
    url = f"{server.endpoint.url}/deployments/mini/?api-version=2024-10-21"
    table = {"base_url": url, "api_key_env": "AZURE_KEY", "api_key_header": "api-key", "extra_body": {"seed": 1}}
    rig(endpoints={"default": table}).ask()
    (call,) = server.calls
    assert call.path == "/v1/deployments/mini/chat/completions?api-version=2024-10-21"
    assert (call.headers["api-key"], call.headers.get("authorization"), call.body["seed"]) == ("azure-key", None, 1)


def test_requests_say_whose_they_are(rig):
    model = rig("done")
    model.ask(task_id="研究 a/b\r\nX: y", purpose="review")
    model.ask()
    assert [(c.run_id, c.purpose, c.task_id) for c in model.calls] == [
        ("run", "review", "研究 a/b\r\nX: y"),
        ("run", "work", ""),
    ]
    assert "x-fleet-task" not in model.calls[1].headers


def test_fallbacks_are_tried_in_order_and_the_reply_names_its_model(rig):
    model = rig(error(503, "down"), error(404, "no such model"), "done", endpoints={"local": {}})
    reply = model.ask(role=Role("writer", fallback=["qwen3:8b", "local:qwen3:4b"]))
    assert [call.body["model"] for call in model.calls] == ["scripted", "qwen3:8b", "qwen3:4b"]
    assert ["authorization" in call.headers for call in model.calls] == [True, True, False]
    assert reply.model == "qwen3:4b"


def test_when_every_model_fails_each_cause_is_told(rig):
    with pytest.raises(TryLater, match=r"'scripted'.*out of credit.*'spare'.*busy"):
        rig(error(402, "empty"), error(503, "busy")).ask(role=Role("writer", fallback=["spare"]))


def test_a_worker_without_the_key_refuses_the_call(rig):
    with pytest.raises(Refused, match="OPENAI_API_KEY"):
        rig(api_key=None).ask()


def test_keys_are_removed_but_placeholders_are_not(monkeypatch):
    monkeypatch.setenv("OTHER_KEY", "abc/def+ghi")
    redact = Redactor(Settings(api_key="none", endpoints={"a": {**LOCAL["local"], "api_key_env": "OTHER_KEY"}}))
    assert redact("none abc/def+ghi abc%2Fdef%2Bghi") == "none [key removed] [key removed]"


def test_embeddings_come_in_order_in_batches_and_are_counted(rig):
    def vectors(call):
        data = [{"index": index, "embedding": [int(text), 1]} for index, text in enumerate(call.body["input"])]
        return Http(body={"data": data[::-1], "usage": {"prompt_tokens": len(data), "total_tokens": len(data)}})

    model = rig(error(429, "wait", {"retry-after": "0"}), vectors)
    assert model.gateway.embed([str(n) for n in range(12)], model="e") == [[n, 1] for n in range(12)]
    total = read_totals(model.redis, model.keys)["memory", "e"]
    assert (total.requests, total.input_tokens, total.output_tokens) == (3, 12, 0)


@pytest.mark.parametrize("data", [[{"embedding": [1]}], [{"embedding": "abc"}] * 2, [{"embedding": []}] * 2, [1, 2]])
def test_embeddings_that_do_not_match_the_texts_are_refused(rig, data):
    with pytest.raises(BadReply):
        rig(Http(body={"data": data})).gateway.embed(["a", "b"], model="e")


def test_the_probe_reports_what_each_model_can_do(rig):
    def script(call):
        if call.body["model"] == "locked":
            return error(401, f"{KEY} is wrong")
        if call.body["model"] == "plain":
            return error(400, "no tools, and no stream") if call.tools or call.body.get("stream") else "Five."
        if call.body.get("response_format", {}).get("type") == "json_schema":
            return error(400, "This response_format type is unavailable")
        return call_tool("add", a=2, b=3) if call.tools else {"sum": 5}

    model = rig(script, model="gpt-4o", endpoints={"spare": {"model": "plain"}})
    roles = [Role("a"), Role("b"), Role("c", model="locked"), Role("d", endpoint="gone")]
    able, locked, plain, gone = probe_endpoints(model.settings, roles)
    assert able.roles == ["a", "b"]
    assert (
        "tool calls: yes, streaming: yes, usage: yes, structured output: json_object, price: known" in able.describe()
    )
    assert "tool calls: no, streaming: no, usage: yes, structured output: none, price: unknown" in plain.describe()
    assert "OPENAI_API_KEY" in locked.error
    assert KEY not in locked.error
    assert "unknown endpoint" in gone.error


def test_the_probe_reports_a_first_reply_that_is_too_long_to_read(rig):
    model = rig(Http(body=itertools.chain([b"{"], itertools.repeat(b"a" * 2**20))))
    [report] = probe_endpoints(model.settings, [Role("writer")])
    assert "too long" in report.error


@pytest.mark.parametrize("page", ["models.md", "quota-and-budget.md"])
def test_the_settings_in_the_docs_give_every_role_a_model(page, monkeypatch):
    blocks = re.findall(r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    for block in blocks:
        settings = Settings.model_validate({**READY, **tomllib.loads(block)})
        for table in settings.endpoints.values():
            monkeypatch.setenv(table.api_key_env or "UNUSED", KEY)
        named = [Role("writer", endpoint=name) for name in settings.endpoints]
        check_models(settings, [*layer_roles(settings.roles.items()).values(), *named], need_prices=False)


def test_the_docs_name_only_models_that_the_sdks_know_and_that_have_no_shutdown_date():
    root = Path(__file__).parents[2]
    pages = [root / "README.md", *root.glob("docs/**/*.md"), *root.glob("docs/**/*.py"), *root.glob("docker/*")]
    pattern = r"\b(?:gpt-\d|o\d-mini|claude-)[\w.-]*\w|\bgpt-\d\b"
    named = {name for page in pages for name in re.findall(pattern, page.read_text("utf-8"))}
    retired = set(re.findall(r'"([^"\s]+)"', inspect.getsource(chat_model).partition("Deprecated values")[2]))
    known = {*get_args(chat_model.ChatModel), *get_args(get_args(Model)[0])}
    assert named and "gpt-5-mini" in retired
    assert named - (known - retired) == set()


def test_a_key_that_expires_is_removed_by_every_redactor_of_the_process(monkeypatch):
    monkeypatch.setattr(Redactor, "_expiring", {})
    gateways, logs = Redactor(Settings()), Redactor(Settings())
    gateways.add("default", "token/0123456789abcdef")
    assert logs("Bearer token%2F0123456789abcdef") == "Bearer [key removed]"
