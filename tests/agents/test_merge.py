import json
import re
import threading

import pytest

from fleet.agents.report.material import Finished
from fleet.agents.report.merge import Report, write_report
from fleet.agents.wording import CHINESE, ENGLISH
from fleet.results import MissingTask
from fleet.settings import Role
from tests.agents.memory_step import DOWN, OVERFLOW, REFUSED

SHORT = [Finished("a", "Study A", "A has 1,040 users."), Finished("b", "Study B", "B has 1.2万 users.")]
MISSING = [MissingTask(task_id="c", reason="timed out\nafter 600 s")]
FILLER = "Nothing much happened here.\n" * 100
SCHEMA = {"type": "object", "properties": {"users": {"type": "integer"}}}


def write(step, finished=SHORT, goal="Compare A and B", missing=(), **options):
    return write_report(step, merger=Role("merger"), goal=goal, finished=finished, missing=missing, **options)


def cite(call):
    """A model that keeps nothing but the tasks' ids."""
    return " ".join(f"[{name}]" for name in dict.fromkeys(re.findall(r"\bt\d+\b", call.text))) or "Nothing."


def test_a_whole_run_reports_exactly_the_models_text(scripted):
    step = scripted(merge=["1. A: 1040 [a]\n2. B: 12,000 [b]"])
    assert write(step) == Report("1. A: 1040 [a]\n2. B: 12,000 [b]")
    [call] = step.calls()
    assert '<output task="a" goal="Study A">\nA has 1,040 users.\n</output>' in call.text


def test_missing_tasks_sources_and_the_notice_are_added_whatever_the_model_wrote(scripted):
    finished = [Finished("a", "x", "y", ["https://a.org/1", "https://a.org/10", "https://a.org/1"])]
    step = scripted(merge=["见 https://a.org/10\n```\nopen"])
    report = write(step, finished, "对比甲和乙", MISSING, unsearched=True)
    assert report.text == (
        f"见 https://a.org/10\n```\nopen\n```\n\n> {CHINESE.unsearched}\n\n"
        "## 缺失的任务\n\n- `c`: timed out after 600 s\n\n## 来源\n\n- https://a.org/1"
    )
    assert "timed out" in step.calls()[0].text


def test_a_report_task_needs_no_model_even_when_it_is_missing(scripted):
    step = scripted()
    assert write(step, report_task="a") == Report("A has 1,040 users.")
    assert write(step, missing=MISSING, report_task="a").text.endswith("- `c`: timed out after 600 s")
    text = write(step, missing=MISSING, report_task="c").text
    assert all(part in text for part in (ENGLISH.no_report_task, "## Study B [b]\n\nB has", "`c`: timed out"))
    assert not step.calls()


def test_only_long_outputs_are_summarized_and_in_parallel(scripted):
    both = threading.Barrier(2, timeout=30)
    step = scripted(summarize=[lambda call: (both.wait(), "In brief.")[1]], merge=["Done."])
    write(step, [Finished("a", "x", "a" * 2001), Finished("b", "x", "b" * 2001), Finished("c", "x", "c" * 2000)])
    [merge] = step.calls("merge")
    assert (merge.text.count("In brief."), "c" * 2000 in merge.text, "aaa" in merge.text) == (2, True, False)


def test_figures_and_sources_that_a_summary_drops_reach_the_merge(scripted):
    output = f"{FILLER}It has 1,040 users. Churn is 7.5% a year. See https://a.org/churn.\n{FILLER}"
    step = scripted(summarize=["It has 1040 users."], merge=["Done."])
    assert write(step, [Finished("a", "x", output)]).warnings == []
    assert "context:\n- Churn is 7.5% a year\nFurther sources:\n- https://a.org/churn\n" in step.calls("merge")[0].text


def test_a_figure_that_a_summary_invents_is_untraced(scripted):
    step = scripted(summarize=["It has 99 users."], merge=["It has 99 users."])
    assert write(step, [Finished("a", "x", FILLER)]).untraced == ["99"]


def test_a_huge_output_is_read_in_pieces_and_what_is_set_aside_is_said(scripted):
    lines = [f"row {number} is here" for number in range(8000)]
    step = scripted(summarize=[lambda call: OVERFLOW if len(call.text) > 30_000 else "Rows."], merge=["Done."])
    report = write(step, [Finished("a", "x", "\n".join(lines))])
    read = {line for call in step.calls("summarize") if len(call.text) <= 30_000 for line in call.text.splitlines()}
    assert read.issuperset(lines)
    assert report.warnings == ["The merge did not see every figure and source of task 'a'."]
    assert "more stand only in the task's full output" in step.calls("merge")[0].text


def test_a_failed_summary_becomes_an_excerpt(scripted):
    step = scripted(summarize=[DOWN], merge=["Done."])
    report = write(step, [Finished("a", "x", f"Start\n{FILLER}End")])
    assert report.text == "Done."
    assert "excerpt of task 'a'" in report.warnings[0]
    assert re.search(r"Start.*characters are left out.*End", step.calls("merge")[0].text, re.DOTALL)


@pytest.mark.parametrize(("count", "size", "calls"), [(200, 1000, 1), (10_000, 60, 6)])
def test_every_task_reaches_the_report_in_few_calls(scripted, count, size, calls):
    step = scripted(merge=[cite])
    report = write(step, [Finished(f"t{number}", "x", "y" * size) for number in range(count)])
    assert report == Report(" ".join(f"[t{number}]" for number in range(count)))
    assert len(step.calls()) == calls


def test_a_small_context_gets_more_levels_and_a_takeover_reuses_them(scripted):
    step = scripted(merge=[lambda call: OVERFLOW if len(call.text) > 6000 else cite(call)])
    finished = [Finished(f"t{number}", "x", "y" * 1000) for number in range(30)]
    report = write(step, finished, earlier_report=FILLER * 5)
    assert report == Report(" ".join(f"[t{number}]" for number in range(30)))
    paid = len(step.journal)
    assert write(step, finished, earlier_report=FILLER * 5) == report
    assert len(step.journal) == paid


@pytest.mark.parametrize(
    "reply", [DOWN, REFUSED, OVERFLOW, "", lambda call: OVERFLOW if "final report from" in call.text else FILLER]
)
def test_when_the_merge_keeps_failing_the_report_is_the_outputs(scripted, reply):
    finished = [*SHORT, Finished("long", "Read on", FILLER)]
    report = write(scripted(summarize=[FILLER], merge=[reply]), finished, missing=MISSING, earlier_report="Before.")
    assert report.text.startswith(f"> {ENGLISH.not_merged}\n\n## Earlier report\n\nBefore.\n\n## Study A [a]\n\nA has")
    assert FILLER in report.text
    assert "`c`: timed out" in report.text
    assert report.warnings[0].startswith("The merge failed")


def test_a_spent_budget_falls_back_without_a_request(scripted):
    step = scripted(run_tokens=10)
    report = write(step, [Finished("a", "x", FILLER)])
    assert (ENGLISH.not_merged in report.text, "budget" in report.warnings[0], step.calls()) == (True, True, [])


def test_untraced_figures_are_repaired_once(scripted):
    step = scripted(merge=["1,400 and 13,000 in 2031, up from 77", "1,040 and 13,000 in 2031, up from 77"])
    report = write(step, goal="Forecast 2031", earlier_report="It was 77.")
    assert report == Report("1,040 and 13,000 in 2031, up from 77", untraced=["13,000"])
    assert len(step.calls()) == 2
    assert "goal: 1,400; 13,000\n" in step.calls()[1].text


def test_a_failed_repair_keeps_the_draft(scripted):
    report = write(scripted(merge=["1,400 users", REFUSED]))
    assert (report.text, report.untraced) == ("1,400 users", ["1,400"])


def test_a_typed_result_is_asked_for_again_with_the_errors(scripted):
    def positive(value):
        if value["users"] < 0:
            raise ValueError("users is negative")

    step = scripted(merge=[{"users": {"count": 1}}, {"users": -1}, {"users": 1041}])
    report = write(step, missing=MISSING, output_schema=SCHEMA, check_output=positive)
    assert (report.value, report.untraced) == ({"users": 1041}, ["1041"])
    assert report.text.startswith(f"```json\n{json.dumps(report.value, indent=2)}\n```\n\n## Missing tasks")
    assert "$.users: {'count': 1} is not of type 'integer'" in step.calls()[1].text
    assert "users is negative" in step.calls()[2].text


@pytest.mark.parametrize("reply", [{"users": "many"}, '{"other": NaN}', {}])
def test_a_value_that_never_fits_leaves_the_outputs_and_a_warning(scripted, reply):
    report = write(scripted(merge=[reply]), output_schema=SCHEMA, check_output=lambda value: value["users"])
    assert (report.value, ENGLISH.not_merged in report.text) == (None, True)
    assert report.warnings[0].startswith("No result fits the output schema")


def test_a_report_task_that_fits_the_schema_is_the_value(scripted):
    report = write(scripted(), [Finished("a", "x", '{"users": 3}')], report_task="a", output_schema=SCHEMA)
    assert report.value == {"users": 3}


def test_the_report_streams_in_batches_and_a_repair_starts_a_new_part(scripted):
    texts = [f"{FILLER}99 users", f"{FILLER}1040 users"]
    step = scripted(stream=True, merge=texts)
    write(step)
    parts = {}
    for kind, text, data in step.events:
        assert kind == "report_text"
        parts[data["part"]] = parts.get(data["part"], "") + text
    assert list(parts.values()) == texts
    assert len(step.events) < len(FILLER) // 16


@pytest.mark.parametrize(("output", "is_cut"), [("Fine.", False), ("word " * 380, True)])
def test_a_merge_that_the_budget_does_not_cover_is_made_from_less_material(scripted, output, is_cut):
    step = scripted(merge=[cite], run_tokens=4000)
    finished = [Finished(f"t{n}", "Study it", output) for n in range(6)]
    missing = [MissingTask(task_id=f"m{n}", reason="The budget is spent. " * 8) for n in range(30)]
    report = write(step, finished, missing=missing)
    assert report.text.startswith("[t0] [t1] [t2] [t3] [t4] [t5]\n") and "`m29`" in report.text
    assert (len(step.calls()), ["budget" in warning for warning in report.warnings]) == (1, [True] * is_cut)
