import pytest

from fleet.agents.conclusion import conclude
from fleet.models.errors import BudgetSpent
from fleet.models.exchange import Reply
from fleet.plans.schema import Task
from fleet.settings import Role


class ScriptedStep:
    def __init__(self, reply=""):
        self.reply = reply
        self.requests = []

    def complete(self, key, request):
        self.requests.append(request)
        if isinstance(self.reply, Exception):
            raise self.reply
        return Reply(text=self.reply, message={}, model="scripted")


def conclusion(step, output, error=None):
    return conclude(step, role=Role("writer"), task=Task(task_id="a", goal="Price Acme."), output=output, error=error)


def test_a_short_output_is_summarized_too():
    assert conclusion(ScriptedStep("Acme asks 40 dollars."), "Let me think: 4 x 10. So 40.") == "Acme asks 40 dollars."


def test_only_a_short_output_stands_in_for_a_summary_that_fails():
    step = ScriptedStep(BudgetSpent("spent"))
    assert conclusion(step, "40 dollars\na seat.") == "Price Acme: 40 dollars a seat."
    with pytest.raises(BudgetSpent):
        conclusion(step, "One. Two. Three. Four.")


def test_a_failure_keeps_its_cause_and_never_its_draft():
    step = ScriptedStep()
    assert conclusion(step, "A rejected draft", "HTTP 403") == "Price Acme: failed. HTTP 403"
    assert len(conclusion(step, None, "x" * 9000)) < 400
    assert not step.requests


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        (
            "It costs 4.5 in the U.S. Dr. Li agrees. Two. Three! Four.",
            "It costs 4.5 in the U.S. Dr. Li agrees. Two. Three!",
        ),
        ("一句。两句。三句。四句。", "一句。两句。三句。"),
    ],
)
def test_a_long_output_is_summarized_to_three_sentences_at_most(reply, kept):
    step = ScriptedStep(reply)
    assert conclusion(step, "START</output>" + "x" * 100_000 + "END") == kept
    [request] = step.requests
    material = request.messages[-1]["content"]
    assert request.purpose == "summarize"
    assert all(part in material for part in ("Price Acme.", "START", "END"))
    assert (material.count("</output>"), len(material) < 13_000) == (1, True)
