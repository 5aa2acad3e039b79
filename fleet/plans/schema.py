"""A plan: a DAG of tasks."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, BeforeValidator, Field, JsonValue, StringConstraints

from fleet.frozen import Frozen

DEFAULT_ROLE = "researcher"
# Steps that serve the run share the tasks' namespace, under this prefix.
RESERVED_PREFIX = "fleet:"


def _number_as_text(value: object) -> object:
    return str(value) if isinstance(value, int | float) and not isinstance(value, bool) else value


def _one_or_many(value: object) -> object:
    if value is None or value == "":
        return ()
    return (value,) if isinstance(value, str | int | float) else value


def _once_each(ids: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(ids))


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
TaskId = Annotated[Text, StringConstraints(max_length=128), BeforeValidator(_number_as_text)]
TaskIds = Annotated[tuple[TaskId, ...], BeforeValidator(_one_or_many), AfterValidator(_once_each)]


class Task(Frozen):
    task_id: TaskId = Field(validation_alias=AliasChoices("task_id", "id"))
    goal: Text = Field(validation_alias=AliasChoices("goal", "desc"))
    role: Annotated[Text, StringConstraints(to_lower=True)] = DEFAULT_ROLE
    expected_output: str = ""
    depends_on: TaskIds = Field(default=(), validation_alias=AliasChoices("depends_on", "deps", "depend_on"))
    needs: Literal["any", "all"] = "any"
    tools: tuple[str, ...] | None = None
    context: JsonValue = None
    output_schema: dict[str, Any] | None = None
    # Asks for a review even where the role does not. It cannot turn the role's review off.
    review: bool = False
    # May propose follow-up tasks.
    fan_out: bool = False
    # The tasks whose interim findings this one sees.
    subscribes_to: TaskIds = ()
    # A dependency whose fenced Python this task runs as it stands, with no model to change it.
    run_code_from: TaskId | None = None


class Plan(Frozen):
    tasks: tuple[Task, ...]
    goal: str = ""
    report: TaskId | None = None
