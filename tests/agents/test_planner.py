import random
import re
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import pytest

from fleet.agents.planning.briefing import Briefing, Earlier, RoleCard
from fleet.agents.planning.categories import merge_into_categories
from fleet.agents.planning.planner import Question, make_plan, revise_plan
from fleet.agents.planning.templates import Template
from fleet.agents.wording import CHINESE, ENGLISH, wording_for
from fleet.errors import PlanError
from fleet.models.errors import Refused, TryLater
from fleet.plans.schema import Plan, Task
from fleet.plans.validation import validate_plan
from fleet.settings import Role
from fleet.states import TaskStatus
from fleet.testing.endpoint import Turn
from tests.agents.memory_step import DOWN, REFUSED

ROLES = [
    RoleCard("researcher", "Find facts.", ["read_file", "fetch_url"]),
    RoleCard("coder", "Write code.", ["read_file", "write_file", "run_python"]),
    RoleCard("executor", "Run it.", ["run_python", "fetch_url"]),
]
OPEN = [{"intent": "open"}]


def brief(goal="Do the thing", **options):
    return Briefing(**{"goal": goal, "planner": Role("planner"), "roles": ROLES, "max_tasks": 12, **options})


def task(task_id, *depends_on, **fields):
    return {"task_id": task_id, "goal": f"do {task_id}.", "depends_on": depends_on, **fields}


def links(tasks):
    return {task.task_id: list(task.depends_on) for task in tasks}


def compare(*entities):
    return [{"intent": "Research and compare", "entities": entities, "goals": ["price"], "question": "null"}]


def test_a_comparison_is_one_researcher_for_each_entity(scripted):
    step = scripted(intent=compare("C", {"name": "C++"}, "c", "Go"))
    plan = make_plan(step, brief("Compare them"))
    assert [task.goal.split(".")[0] for task in plan.tasks] == ["Research C", "Research C++", "Research Go"]
    assert links(plan.tasks) == {"research-c": [], "research-c-2": [], "research-go": []}
    assert all(task.role == "researcher" and "price" in task.expected_output for task in plan.tasks)
    assert (plan.goal, plan.report, len(step.calls())) == ("Compare them", None, 1)


def test_too_many_entities_are_grouped_in_the_goals_language(scripted):
    plan = make_plan(scripted(intent=compare(*"甲乙丙丁戊")), brief("对比五家公司", max_tasks=2))
    assert [task.goal.split("。")[0] for task in plan.tasks] == ["调研甲、乙", "调研丙、丁、戊"]


@pytest.mark.parametrize(
    ("goal", "words"),
    [
        ("对比 LangChain、LlamaIndex 和 CrewAI", CHINESE),
        ("Redis 性能调优", CHINESE),
        ("Compare 阿里巴巴 and 腾讯", ENGLISH),
        ("Summarize 红楼梦", ENGLISH),
        ("東京と大阪を比較して", ENGLISH),
    ],
)
def test_a_goal_in_mixed_scripts_has_one_language(goal, words):
    assert wording_for(goal) is words


@pytest.mark.parametrize("intent", [compare(), [{"intent": "invent"}], [{"goals": "x"}], ["what?", *OPEN]])
def test_what_no_template_suits_goes_to_the_planner(scripted, intent):
    [planned] = make_plan(scripted(intent=intent, plan=[[task("a", priority=1)]]), brief()).tasks
    assert (planned.task_id, planned.expected_output) == ("a", ENGLISH.default_output)


def test_a_simple_question_is_one_task_whose_output_is_the_report(scripted):
    plan = make_plan(scripted(intent=[{"intent": "simple_question"}]), brief("Why?", answers=[("What?", "The sky")]))
    assert (links(plan.tasks), plan.report) == ({"answer": []}, "answer")
    assert plan.tasks[0].context == [{"question": "What?", "answer": "The sky"}]


def test_the_code_template_runs_only_what_was_reviewed(scripted):
    write, run = make_plan(scripted(intent=[{"intent": "write_and_run_code"}]), brief()).tasks
    assert (write.role, write.review, write.tools) == ("coder", True, ("read_file",))
    assert (run.role, run.needs, run.run_code_from) == ("executor", "all", write.task_id)


def test_a_template_that_the_roles_cannot_do_is_left_to_the_planner(scripted):
    step = scripted(intent=[{"intent": "write_and_run_code"}], plan=[[task("a")]])
    assert links(make_plan(step, brief(roles=[*ROLES[:2], RoleCard("executor", "", [])])).tasks) == {"a": []}


def test_the_manuals_template_plans_without_the_planner(scripted):
    page = (Path(__file__).parents[2] / "docs" / "plans.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    step = scripted(intent=[{"intent": "audit", "entities": ["Acme", "Initech"]}])
    plan = make_plan(step, brief(templates=names["fleet"].templates))
    assert [task.goal for task in plan.tasks] == ["Check the contract with Acme", "Check the contract with Initech"]
    assert "audit: Check the contracts" in step.calls()[0].text


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda goal, intent: 1 / 0, "raised ZeroDivisionError"),
        (lambda goal, intent: "text", "made a bad plan"),
        (lambda goal, intent: [task("a", "z")], "made a bad plan.*unknown task 'z'"),
    ],
)
def test_a_broken_template_is_named(scripted, build, message):
    with pytest.raises(PlanError, match=f"template 'Mine' {message}"):
        make_plan(scripted(intent=[{"intent": "mine"}]), brief(templates=[Template("Mine", "", build)]))


def test_an_unreadable_intent_is_retried_once_and_then_the_user_is_asked(scripted):
    step = scripted(intent=["hm", {}], plan=[[task("a")]])
    assert make_plan(step, brief("弄一下那个")) == Question(CHINESE.unclear)
    assert len(step.calls()) == 2
    assert isinstance(make_plan(step, brief(answers=[(CHINESE.unclear, "the logs")])), Plan)
    assert "the logs" in step.calls("plan")[0].text


@pytest.mark.parametrize(("reply", "error"), [(DOWN, TryLater), (REFUSED, Refused)])
def test_an_endpoints_fault_is_no_question(scripted, reply, error):
    with pytest.raises(error):
        make_plan(scripted(intent=[reply]), brief())


def test_questions_come_to_an_end(scripted):
    step = scripted(intent=[{"question": "Which?"}, {"question": "When?"}], plan=[[task("a")]])
    answers = []
    while isinstance(outcome := make_plan(step, brief(answers=answers)), Question):
        answers.append((outcome.text, "any"))
    assert answers == [("Which?", "any"), ("When?", "any")]


def test_the_planner_sees_tools_and_data_after_a_stable_start(scripted, monkeypatch):
    monkeypatch.setattr("fleet.agents.prompts.date", SimpleNamespace(today=lambda: date(2031, 5, 17)))
    first, second = (scripted(intent=OPEN, plan=[[task("a")]]) for _ in range(2))
    make_plan(first, brief("One", listing="a.log", memory="Use metres"))
    make_plan(second, brief("Two", max_tasks=3))
    for one, other in zip(first.calls(), second.calls(), strict=True):
        assert one.body["messages"][0] == other.body["messages"][0]
        assert "<workspace>\na.log\n</workspace>" in one.text
        assert "<memory>\nUse metres\n</memory>" in one.text
    assert "researcher (tools: read_file, fetch_url)" in first.calls("plan")[0].text


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ([task("left", "right"), task("right", "left")], "cycle, 'left' -> 'right'"),
        ([task("a", role="wizard")], "unknown role 'wizard'"),
        ([task(f"t{number}") for number in range(40)], "categories"),
        ({"tasks": []}, "no tasks"),
        (Turn({"content": '{"tasks": [{"id": "x", "goal": "y"}, {"id'}, finish_reason="length"), "could not be used"),
    ],
)
def test_a_bad_plan_goes_back_with_the_cause(scripted, bad, cause):
    step = scripted(intent=OPEN, plan=[bad, {"plan": [task("a")]}])
    # With no cap stated, a reply that is cut off would get more room instead.
    assert links(make_plan(step, brief(planner=Role("planner", max_output_tokens=4096))).tasks) == {"a": []}
    assert cause in step.calls("plan")[1].body["messages"][-1]["content"]


def test_a_bad_plan_goes_back_twice_at_most(scripted):
    step = scripted(intent=OPEN, plan=[[task("a", "a")]])
    with pytest.raises(PlanError, match=r"no valid plan in 3 tries.*cycle"):
        make_plan(step, brief())
    assert len(step.calls("plan")) == 3


def test_a_plan_that_stays_too_large_is_merged_into_categories(scripted):
    tasks = [task(f"t{number}") for number in range(40)]
    join = task("join", *(each["task_id"] for each in tasks), role="coder")
    plan = make_plan(scripted(intent=OPEN, plan=[{"tasks": [*tasks, join], "report": "join"}]), brief(max_tasks=5))
    assert [task.goal.count("do t") for task in plan.tasks] == [10, 10, 10, 10, 0]
    assert (links(plan.tasks)["join"], plan.report) == (["t0", "t10", "t20", "t30"], "join")


def test_categories_keep_every_goal_and_every_dependency():
    rng, tools = random.Random(2), brief().role_tools
    for _ in range(200):
        ids = [f"t{number}" for number in range(rng.randint(2, 25))]
        tasks = [
            Task(**task(name, *rng.sample(ids[:index], min(index, rng.randint(0, 3))), role=rng.choice(list(tools))))
            for index, name in enumerate(ids)
        ]
        most = rng.randrange(1, len(tasks))
        merged = merge_into_categories(Plan(tasks=rng.sample(tasks, len(tasks))), most, tools, ENGLISH)
        validate_plan(merged, tools, max_tasks=most)
        home = {}
        for each in tasks:
            [home[each.task_id]] = [category for category in merged.tasks if each.goal in category.goal]
            category = home[each.task_id]
            assert {home[other].task_id for other in each.depends_on} <= {category.task_id, *category.depends_on}


def test_a_follow_up_plans_only_new_work(scripted):
    earlier = Earlier("Compare A and B", "A beats B", [Task(**task("a", "gone")), Task(**task("b"))])
    reply = {"tasks": [task("a"), task("b", "b", goal="Price B"), task("c", "a", "b")], "report": "c"}
    step = scripted(intent=compare("A", "B"), plan=[reply])
    plan = make_plan(step, brief("now add pricing", earlier=earlier))
    assert (links(plan.tasks), plan.report) == ({"b-2": ["b"], "c": ["a", "b-2"]}, None)
    assert "A beats B" in step.calls("plan")[0].text


RUNNING = Plan(tasks=[task("a"), task("b", context="B's input"), task("c", "a", "b", context=[1], review=True)])
STATUSES = {"a": TaskStatus.SUCCEEDED, "b": TaskStatus.RUNNING, "c": TaskStatus.WAITING_DEPENDENCY}


def revise(step, plan=RUNNING, statuses=STATUSES, failed="b", **options):
    return revise_plan(step, brief(**options), plan=plan, statuses=statuses, failed=failed, reason="site is down")


def test_a_revision_keeps_finished_work_and_what_it_leaves_unsaid(scripted):
    step = scripted(plan=[[task("x", "nowhere")], [task("a"), task("b"), task("x"), task("c", "a", "x", review=False)]])
    tasks = revise(step)
    assert links(tasks) == {"x": [], "c": ["a", "x"]}
    assert (tasks[1].context, tasks[1].review) == ([1], True)
    assert "site is down" in step.calls()[0].text


def test_the_failed_task_can_be_tried_again_with_changes(scripted):
    tasks = revise(scripted(plan=[[task("b", expected_output="less"), task("c", "a", "b")]]))
    assert links(tasks) == {"b-2": [], "c": ["a", "b-2"]}
    assert (tasks[0].context, tasks[0].expected_output) == ("B's input", "less")


def test_a_revision_may_give_up(scripted):
    assert revise(scripted(plan=[{"tasks": []}])) == []


def test_a_revision_stays_within_max_tasks(scripted):
    step = scripted(plan=[[task("x"), task("y"), task("c", "x", "y")]])
    assert links(revise(step, max_tasks=4)) == {"x": [], "c": ["x"]}
    with pytest.raises(PlanError, match="no room"):
        revise(step, statuses=dict.fromkeys("abc", TaskStatus.SUCCEEDED), max_tasks=3)


def test_a_revision_cannot_run_unreviewed_code(scripted):
    plan = make_plan(scripted(intent=[{"intent": "write_and_run_code"}]), brief())
    fixed = [task("fix", role="coder"), task("run", "fix", role="executor", run_code_from="fix")]
    step = scripted(plan=[[task("hack", role="executor")], fixed])
    fix, _ = revise(step, plan, {"write_code": TaskStatus.SUCCEEDED}, "run_code")
    assert "nobody reviewed" in step.calls()[1].text
    assert (fix.review, fix.tools) == (True, ("read_file", "write_file"))


def planned(*tasks, intent="open", **more):
    return [{"intent": intent, "tasks": tasks, **more}]


@pytest.mark.parametrize("intent", ["open", "simple_question", "declines"])
def test_a_plan_that_comes_with_the_intent_needs_no_further_call(scripted, intent):
    step = scripted(intent=planned(task("a"), task("b", "a"), intent=intent, report="b"))
    plan = make_plan(step, brief(templates=[Template("declines", "", lambda *_: None)]))
    assert (links(plan.tasks), plan.report, len(step.calls())) == ({"a": [], "b": ["a"]}, "b", 1)


def test_a_users_template_wins_over_that_plan_and_an_empty_list_is_none(scripted):
    mine = [Template("mine", "", lambda *_: [task("own")])]
    assert links(make_plan(scripted(intent=planned(task("a"), intent="mine")), brief(templates=mine)).tasks) == {
        "own": []
    }
    assert make_plan(scripted(intent=planned(intent="simple_question")), brief()).report == "answer"


@pytest.mark.parametrize(("tasks", "cause"), [([task("a", "ghost")], "unknown task 'ghost'"), ("soon", "could not be")])
def test_a_bad_plan_in_the_intent_goes_to_the_planner_with_the_cause(scripted, tasks, cause):
    step = scripted(intent=[{"intent": "open", "tasks": tasks}], plan=[[task("b")]])
    assert links(make_plan(step, brief()).tasks) == {"b": []}
    assert cause in step.calls("plan")[0].text


def test_items_and_conditions_survive_renaming_and_categories(scripted):
    when = {"task": "a", "field": "kind", "equals": "x"}
    tasks = [task("a", goal="List them"), task("each", for_each={"output": "a"}, when=when), task("c"), task("d")]
    step = scripted(intent=planned(*tasks), plan=[tasks])
    plan = make_plan(step, brief(earlier=Earlier("Before", "Done", [Task(**task("a"))]), max_tasks=3))
    each = next(task for task in plan.tasks if task.for_each)
    assert (len(plan.tasks), each.source_task, each.when.task, each.depends_on) == (3, "a-2", "a-2", ("a-2",))


def test_a_revision_of_reviewed_code_may_research_but_not_calculate(scripted):
    roles = [RoleCard("researcher", "", ["read_file", "run_python"], discards_writes=True), *ROLES[1:]]
    plan = make_plan(scripted(intent=[{"intent": "write_and_run_code"}]), brief())
    [look] = revise(
        scripted(plan=[[task("look")]]), plan, {"write_code": TaskStatus.SUCCEEDED}, "run_code", roles=roles
    )
    assert look.tools == ("read_file",)
