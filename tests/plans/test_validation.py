import pytest

from fleet.errors import InputError, PlanError
from fleet.plans.code import fenced_code
from fleet.plans.json_schema import check_schema, schema_errors
from fleet.plans.schema import Plan, Task
from fleet.plans.validation import validate_plan

ROLES = {"researcher": ["read_file"], "executor": ["run_python"], "outside": None, "merger": []}


def task(task_id, *depends_on, **fields):
    return Task(task_id=task_id, goal="x", depends_on=depends_on, **fields)


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([], "no tasks"),
        ([task(name) for name in "abcd"], "4 tasks, and the limit is 3"),
        ([task("a"), task("a")], "duplicate task id 'a'"),
        ([task("a\x1b[2J")], "control characters"),
        ([task("fleet:merge")], "reserved"),
        (
            [task("study"), task("b", "studdy")],
            "task 'b': depends_on names an unknown task 'studdy' .did you mean 'study'",
        ),
        ([task("a", subscribes_to=["z"])], "subscribes_to names an unknown task 'z'"),
        ([task("a", "a")], "cycle, 'a' -> 'a'"),
        ([task("a", "b"), task("b", "c"), task("c", "a")], "cycle, 'a' -> 'b' -> 'c' -> 'a'"),
        ([task("a", role="resercher")], "did you mean 'researcher'"),
        ([task("a", role="merger")], "takes no tasks"),
        ([task("a", tools=["run_python"])], "no tool 'run_python'.* only narrow"),
        ([task("a", output_schema={"type": "text"})], "task 'a': output_schema: Not a valid"),
        ([task("a"), task("b", role="executor", run_code_from="a")], "must also be in depends_on"),
        ([task("a"), task("b", "a", run_code_from="a")], "needs the tool 'run_python'"),
    ],
)
def test_a_plan_that_cannot_run_says_why(tasks, message):
    with pytest.raises(PlanError, match=message):
        validate_plan(Plan(tasks=tasks), ROLES, max_tasks=3)


def test_the_report_must_be_a_task():
    with pytest.raises(PlanError, match="report names an unknown task 'z'"):
        validate_plan(Plan(tasks=[task("a")], report="z"), ROLES, max_tasks=0)


def test_new_tasks_may_depend_on_those_beside_them_but_not_take_their_ids():
    validate_plan(Plan(tasks=[task("b", "a", role="outside", tools=["any"])]), ROLES, max_tasks=1, beside=[task("a")])
    with pytest.raises(PlanError, match="duplicate"):
        validate_plan(Plan(tasks=[task("a")]), ROLES, max_tasks=1, beside=[task("a")])


def test_a_long_cycle_is_named_briefly():
    ring = [task(str(number), str((number + 1) % 10_000)) for number in range(10_000)]
    with pytest.raises(PlanError, match="cycle") as error:
        validate_plan(Plan(tasks=ring), ROLES, max_tasks=0)
    assert len(str(error.value)) < 400


@pytest.mark.parametrize(
    "schema",
    [
        [],
        {"$schema": 1},
        {"type": "text"},
        {"pattern": "("},
        {"items": {"$ref": "#/$defs/gone"}},
        {"$ref": "other.json"},
    ],
)
def test_a_wrong_schema_is_refused(schema):
    with pytest.raises(InputError):
        check_schema(schema)


def test_a_reference_outside_the_schema_is_never_read(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    schema = {"$ref": (tmp_path / "other.json").as_uri()}
    assert "is not in the schema" in schema_errors(schema, 1)[0]


def test_schema_errors_name_the_place():
    schema = {"$defs": {"n": {"type": "integer"}}, "properties": {"rows": {"items": {"$ref": "#/$defs/n"}}}}
    check_schema(schema)
    assert schema_errors(schema, {"rows": [1]}) == []
    assert schema_errors(schema, {"rows": [1, "x"]}) == ["$.rows[1]: 'x' is not of type 'integer'"]
    assert "without end" in schema_errors({"$ref": "#"}, 1)[0]


def test_the_one_python_block_is_the_code():
    assert fenced_code("So:\n\n```Python\nprint('```')\n```\nIt prints:\n```\nticks\n```") == "print('```')\n"
    assert fenced_code("```\nprint(1)\n```") == "print(1)\n"


@pytest.mark.parametrize("output", ["print(1)", "```python\n```", "```sh\nls\n```", "```py\na\n```\n```py\nb\n```"])
def test_code_is_not_guessed(output):
    with pytest.raises(ValueError, match="exactly one"):
        fenced_code(output)


@pytest.mark.parametrize(
    ("name", "good"), [("date", "2030-05-01"), ("date-time", "2030-05-01T09:30:00"), ("uuid", "0" * 32)]
)
def test_a_schemas_format_is_checked(name, good):
    schema = {"type": ["string", "null"], "format": name}
    assert schema_errors(schema, good) == schema_errors(schema, None) == []
    assert schema_errors(schema, "in May") == [f"$: 'in May' is not a {name!r}"]
