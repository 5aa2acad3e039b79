"""The model-written cases of tests/data/replies.jsonl, with the least caller that can drive the gateway."""

import json
from pathlib import Path

import pytest

from fleet.models.errors import BadReply, Refused, TryLater
from fleet.models.structured import parse_json
from fleet.plans.reading import parse_plan
from fleet.plans.validation import validate_plan
from fleet.testing.endpoint import Http, Turn
from tests.models.rig import READ_FILE

LINES = (Path(__file__).parents[1] / "data" / "replies.jsonl").read_text("utf-8").splitlines()
CASES = {case["name"]: case for case in map(json.loads, LINES)}


def scripted(reply):
    if "body" in reply:
        return Http(reply.get("status", 200), reply["body"], reply.get("headers", {}))
    message = {name: reply[name] for name in ("content", "tool_calls") if name in reply} | reply.get("message", {})
    return Turn(message, reply.get("finish_reason"), reply.get("usage", {}))


def task_ids(value):
    plan = parse_plan(value, strict=False)
    validate_plan(plan, {"researcher": None}, max_tasks=12)
    return [task.task_id for task in plan.tasks]


def converse(model, purpose):
    messages = [{"role": "user", "content": "Begin."}]
    for _ in range(3):
        try:
            if purpose == "plan":
                reply = model.ask(messages=messages, purpose=purpose, schema={"type": "object"})
                return {"tasks": parse_json(reply.text, task_ids)}
            reply = model.ask(messages=messages, tools=[READ_FILE])
        except (BadReply, TryLater) as error:
            messages.append({"role": "user", "content": str(error)})
            continue
        except Refused as error:
            return {"failed": str(error)}
        if not reply.calls:
            return {"output": reply.text}
        messages.append(reply.message)
        for call in reply.calls:
            result = call.fault or {"note.txt": "the kettle is on"}[call.arguments["path"]]
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return {}


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("name", CASES)
def test_the_case_ends_as_it_should(rig, name, stream):
    case, expect = CASES[name], CASES[name]["expect"]
    model = rig(*map(scripted, case["replies"]), stream=stream)

    outcome = converse(model, case["purpose"])

    if "failed" in expect:
        assert expect["failed"] in outcome["failed"]
    else:
        assert outcome == {part: expect[part] for part in ("tasks", "output") if part in expect}
        assert model.usage.total.input_tokens > 0 < model.usage.total.output_tokens
    assert len(model.calls) == model.usage.total.requests == expect["requests"]
    if "sent" in expect:
        assert expect["sent"] in json.dumps(model.calls[-1].body)
    if "waits" in expect:
        assert model.calls[1].started - model.calls[0].started >= expect["waits"]
    for request in model.calls:
        assert not {"tools", "response_format"} <= request.body.keys()
        calls = [call for message in request.body["messages"] for call in message.get("tool_calls", ())]
        answered = [message["tool_call_id"] for message in request.body["messages"] if message["role"] == "tool"]
        assert [call["id"] for call in calls] == answered
        assert all(call["id"] and isinstance(json.loads(call["function"]["arguments"]), dict) for call in calls)
