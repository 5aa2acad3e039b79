"""The demo's scripted model, and the Fleet that uses it."""

from importlib.resources import files
from typing import Any

from fleet.agents.planning.templates import BUILT_IN_TEMPLATES, Intent, Template
from fleet.client import Fleet
from fleet.plans.schema import Plan
from fleet.settings import Settings, load_settings
from fleet.testing.endpoint import Answer, Call

GOAL = "Count these log files' lines by level and write a report"
MODEL = "scripted-demo-model"
TEMPLATE = "write_and_run_code"
_BUILT_IN = next(template for template in BUILT_IN_TEMPLATES if template.name == TEMPLATE)


def sample_logs() -> dict[str, bytes]:
    return {sample.name: sample.read_bytes() for sample in (files("fleet.demo") / "samples").iterdir()}


def scripted_model(call: Call) -> Answer:
    """Fixed replies. None holds a count."""
    match call.purpose:
        case "intent":
            return {"intent": TEMPLATE, "entities": [], "goals": [GOAL], "question": None}
        case "work":
            program = (files("fleet.demo") / "count_levels.py").read_text(encoding="utf-8")
            return f"This program counts the lines and prints the report.\n\n````python\n{program}````"
        case "review":
            return {"approved": True, "feedback": "A scripted review, which always approves."}
    raise ValueError(f"the demo has no reply for a {call.purpose!r} request")


def demo_fleet(model_url: str) -> Fleet:
    """Of the user's settings, it keeps only where runs are stored and which sandbox to use."""
    model = {"base_url": model_url, "api_key": "no-key-needed", "model": MODEL}
    user = load_settings(model)
    own: dict[str, Any] = {
        "prices": {MODEL: {"input": 0, "output": 0}},
        "limits": {"requests_per_second": 0, "code_timeout": 600},
        "roles": {"executor": {"soft_time_limit": 660}},
        "sandbox": user.sandbox.model_copy(update={"output_chars": 0}),
    }
    kept = {name: getattr(user, name) for name in ("redis_url", "prefix", "home", "files", "source")}
    template = Template(TEMPLATE, _BUILT_IN.description, _plan)
    return Fleet(settings=Settings.model_validate(model | own | kept), templates=[template])


def _plan(goal: str, intent: Intent) -> Plan:
    """The built-in template's plan. What the program prints is the report, so that no count passes through a model."""
    plan = Plan.model_validate(_BUILT_IN.build(goal, intent))
    return plan.model_copy(update={"report": plan.tasks[-1].task_id})
