import pytest

from fleet.models.errors import ContextOverflow, Refused
from fleet.models.history import REMOVED, shorten
from fleet.settings import Role
from tests.models.rig import READ_FILE, calling, error

SCHEMA = {"type": "object"}
OVERFLOW = error(400, "Too long.", code="context_length_exceeded")


def history(*sizes):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "The brief."}]
    for number, size in enumerate(sizes):
        turn = calling((f"c{number}", "read_file", "{}"), role="assistant", content=None, reasoning_content="hm")
        messages += [turn.message, {"role": "tool", "tool_call_id": f"c{number}", "content": str(number) * size}]
    return messages


@pytest.mark.parametrize(
    ("refusal", "refused"),
    [
        ("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.", lambda b: "max_tokens" in b),
        ("Unsupported value: 'temperature' does not support 0.2", lambda b: "temperature" in b),
        ("max_tokens is too large: 4096. It supports at most 2048 tokens.", lambda b: b["max_tokens"] > 2048),
        ("The valid range of max_tokens is [1, 2000]", lambda b: b["max_tokens"] > 2000),
        ("Unrecognized request argument supplied: stream_options", lambda b: "stream_options" in b),
        ("Your organization must be verified to stream this model.", lambda b: "stream" in b),
        ("System role not supported", lambda b: b["messages"][0]["role"] == "system"),
        ("property 'reasoning_content' is unsupported", lambda b: "reasoning_content" in b["messages"][2]),
    ],
)
def test_a_refused_parameter_is_refused_once_for_all_workers(rig, refusal, refused):
    model = rig(lambda call: error(400, refusal) if refused(call.body) else "done", stream=True)
    options = {"role": Role("writer", temperature=0.2), "messages": history(5)}
    assert model.ask(**options).text == model.ask(**options, gateway=model.another_worker()).text == "done"
    assert [refused(call.body) for call in model.calls] == [True, False, False]
    assert {"max_tokens", "max_completion_tokens"} & model.calls[-1].body.keys()
    assert "Be brief." in model.calls[-1].text


def test_structured_output_steps_down_mode_by_mode_for_that_model_alone(rig):
    model = rig(lambda call: error(400, "response_format is unavailable") if "response_format" in call.body else "{}")
    model.ask(schema=SCHEMA)
    model.ask(schema=SCHEMA)
    model.ask(schema=SCHEMA, role=Role("writer", model="another"))
    modes = [call.body.get("response_format", {}).get("type") for call in model.calls]
    assert modes == ["json_schema", "json_object", None, None, "json_schema", "json_object", None]
    assert "JSON" in model.calls[1].text


def test_one_refused_schema_does_not_turn_schemas_off(rig):
    model = rig(error(400, "Invalid schema for response_format 'plan'"), "{}")
    model.ask(schema=SCHEMA)
    model.ask(schema=SCHEMA)
    assert [call.body["response_format"]["type"] for call in model.calls] == [
        "json_schema",
        "json_object",
        "json_schema",
    ]


def test_a_schema_never_goes_with_tools(rig):
    model = rig("done")
    model.ask(schema=SCHEMA, tools=[READ_FILE])
    assert model.calls[0].tools == ["read_file"]
    assert "response_format" not in model.calls[0].body


def test_a_model_that_only_streams_is_streamed(rig):
    refusal = error(400, "parameter.enable_thinking must be set to false for non-streaming calls")
    assert rig(lambda call: "done" if call.body.get("stream") else refusal).ask().text == "done"


def test_stepping_down_ends(rig):
    model = rig(error(400, "unsupported: response_format, temperature, max_tokens, stream, non-streaming"))
    with pytest.raises(Refused, match="unsupported"):
        model.ask(schema=SCHEMA, role=Role("writer", temperature=1))
    assert len(model.calls) < 10


def test_an_overflow_drops_old_results_first_and_the_next_turn_remembers(rig):
    model = rig(lambda call: OVERFLOW if len(call.text) > 2500 else "done")
    model.ask(messages=history(1000, 1000, 1000), task_id="a")
    assert model.calls[-1].tool_results == [REMOVED, REMOVED, "2" * 1000]
    model.ask(messages=history(1000, 1000, 1000, 1000), task_id="a")
    assert len(model.calls) == 3
    assert model.calls[-1].tool_results[-1] == "3" * 1000


def test_shortening_keeps_the_brief_and_the_pairs_until_nothing_can_go():
    messages, steps = history(3000, 10, 3000, 10, 9000), 0
    while shorter := shorten(messages):
        assert len(str(shorter)) < len(str(messages))
        assert shorter[:2] == history()
        assert [m["tool_calls"][0]["id"] for m in shorter[2::2]] == [m["tool_call_id"] for m in shorter[3::2]]
        messages, steps = shorter, steps + 1
    assert steps > 3
    assert messages[-1]["content"].startswith("444")
    assert "was cut" in messages[-1]["content"]


@pytest.mark.parametrize("answer", [OVERFLOW, error(429, "Request too large", code="rate_limit_exceeded")])
def test_a_brief_that_is_too_long_fails_at_once(rig, answer):
    model = rig(answer)
    with pytest.raises(ContextOverflow):
        model.ask()
    assert len(model.calls) == 1


def test_an_output_cap_that_fills_the_context_is_lowered(rig):
    said = "maximum context length is 4096 tokens. However, you requested 5096 tokens (1000 in the messages, 4096 in"
    model = rig(error(400, said), "done")
    model.ask()
    assert model.calls[-1].body["max_tokens"] == 3096
