import json

from fleet.testing.endpoint import call_tool
from tests.engine.runs.app import Verdict
from tests.support.cluster import by_id, plan_of, statuses
from tests.support.scripts import in_turn

NO = {"approved": False, "feedback": "Give the year."}
YES = {"approved": True}


def purposes(cluster, run):
    return [call.purpose for call in cluster.calls(run)]


def test_a_rejected_draft_is_redone_with_the_feedback(cluster):
    plan = plan_of({"a": {"role": "reviewed", "expected_output": "A date"}, "b": ["a"]})
    result = cluster.run(plan=plan, script=in_turn(a=["in May", "in May 2020"], review=[NO, YES]))
    assert (by_id(result)["a"].output, by_id(result)["a"].metadata["attempts"]) == ("in May 2020", 2)
    review = cluster.calls(result, "review")[0]
    assert "A date" in review.text and "in May" in review.text
    assert "Give the year." in cluster.calls(result, "work", "a")[1].text
    assert "Give the year." not in cluster.calls(result, task="b")[0].text


def test_rejections_use_up_the_retries(cluster):
    result = cluster.run(plan=plan_of({"a": {"role": "reviewed"}}), script=in_turn(review=[NO]))
    assert purposes(cluster, result) == ["work", "review"] * 2
    assert (result.tasks[0].output, result.status) == (None, "failed") and "Give the year." in result.tasks[0].error


def test_a_reviewer_can_read_but_not_write_whatever_its_settings_list(cluster):
    script = in_turn(
        review=[call_tool("read_file", path="f.txt"), call_tool("write_file", path="g.txt", text="x"), YES]
    )
    result = cluster.run(plan=plan_of({"a": {"role": "reviewed"}}), files={"f.txt": "the facts"}, script=script)
    read, written = cluster.calls(result, "review")[-1].tool_results
    assert "the facts" in read and "not allowed" in written
    assert (result.files, result.tasks[0].metadata["attempts"]) == (["f.txt"], 1)


def test_a_runs_first_file_is_listed_to_its_writers_reviewer_and_to_the_next_task(cluster):
    script = in_turn(a=[call_tool("write_file", path="made.txt", text="x"), "done"], review=[YES])
    result = cluster.run(plan=plan_of({"a": {"role": "coder", "review": True}, "b": ["a"]}), script=script)
    briefs = [cluster.calls(result, *which)[0].text for which in (("work", "a"), ("review",), ("work", "b"))]
    listings = [brief.partition("<workspace>")[2].partition("</workspace>")[0].split() for brief in briefs]
    assert [listing[0] for listing in listings] == ["There", "made.txt", "made.txt"]


def test_a_verdict_that_cannot_be_read_is_no_approval(cluster):
    result = cluster.run(plan=plan_of({"a": {"role": "reviewed"}}), script=in_turn(review=["Looks fine!"]))
    assert "could not be reviewed" in result.tasks[0].error


def test_a_roles_check_comes_before_the_reviewer(cluster):
    result = cluster.run(plan=plan_of({"a": {"role": "checked"}}), script=in_turn(a=["trust me", "see http://a.test"]))
    assert purposes(cluster, result) == ["work", "work", "review", "merge"]
    assert "cite a source" in cluster.calls(result)[1].text


def test_a_tasks_schema_is_checked_without_a_model(cluster):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    plan = plan_of({"a": {"role": "reviewed", "output_schema": schema}})
    result = cluster.run(plan=plan, script=in_turn(a=[{"n": "many"}, 'Here: ```json\n{"n": 3}\n```']))
    assert json.loads(result.tasks[0].output) == {"n": 3}
    assert purposes(cluster, result)[:3] == ["work", "work", "review"] and "integer" in cluster.calls(result)[1].text


def test_only_the_code_that_was_approved_runs(cluster):
    intent = {"intent": "write_and_run_code"}
    drafts = [
        call_tool("run_python", code="print('early')"),
        "```python\nprint('bad')\n```",
        "```python\nprint(6 * 7)\n```",
    ]
    result = cluster.run("Compute it", script=in_turn(intent=[intent], write_code=drafts, review=[NO, YES]))
    assert "not allowed" in cluster.calls(result, "work")[1].tool_results[0]
    assert by_id(result)["run_code"].output.strip() == "42"


def test_code_that_is_never_approved_never_runs(cluster):
    script = in_turn(intent=[{"intent": "write_and_run_code"}], work=["```python\nprint(1)\n```"], review=[NO])
    result = cluster.run("Compute it", script=script, limits={"max_replans": 0})
    assert statuses(result) == {"write_code": "failed", "run_code": "skipped"}


def test_a_typed_result_is_asked_for_again_with_the_errors(cluster):
    answers = [{"winner": "tea", "score": 9}, {"winner": "Tea", "score": 9}]
    result = cluster.run(plan=plan_of({"a": []}), output=Verdict, script=in_turn(merge=answers))
    assert result.output == Verdict(winner="Tea", score=9)
    assert "starts with a capital" in cluster.calls(result, "merge")[1].text
    assert cluster.fleet.get(result.run_id).status().output == answers[1]
    assert cluster.fleet.get(result.run_id, output=Verdict).status().output == result.output


def test_a_run_whose_value_never_fits_is_not_a_success(cluster):
    result = cluster.run(plan=plan_of({"a": []}), output=Verdict.model_json_schema(), script=in_turn(merge=[{}]))
    assert (result.status, result.output) == ("partial", None) and "output of a" in result.report


def test_the_task_that_is_the_report_gives_the_typed_result(cluster):
    plan = {**plan_of({"a": {"role": "plain"}}), "report": "a"}
    result = cluster.run(plan=plan, output=Verdict, script=in_turn(a=["Tea", {"winner": "Tea", "score": 1}]))
    assert (result.output, purposes(cluster, result)) == (Verdict(winner="Tea", score=1), ["work", "work"])


def test_a_figure_from_nowhere_gets_one_repair_and_is_then_listed(cluster):
    script = in_turn(a=["1040 sold, 1.2万 seen"], merge=["1. 1,040 sold of 12,000, or 77 a day"])
    result = cluster.run(plan=plan_of({"a": []}), script=script)
    assert (result.untraced_figures, len(cluster.calls(result, "merge"))) == (["77"], 2)


def test_a_value_that_only_the_callers_own_class_refuses_raises_nothing(cluster):
    class Unimportable(Verdict):
        pass

    script = in_turn(merge=[{"winner": "tea", "score": 9}])
    result = cluster.run(plan=plan_of({"a": []}), output=Unimportable, script=script)
    assert (result.status, result.output) == ("partial", None) and "starts with a capital" in result.warnings[0]
