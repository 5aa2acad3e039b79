"""The base of Fleet's plain data, and how its validation errors read."""

from pydantic import BaseModel, ConfigDict, ValidationError


class Frozen(BaseModel):
    # Deferred, so that a command pays only for the models that it uses.
    model_config = ConfigDict(frozen=True, defer_build=True)


def describe_errors(error: ValidationError, *, most: int = 10) -> str:
    """One clause for each fault, as `place: cause`. Values are left out, since they may be secrets."""
    clauses = []
    for fault in error.errors()[:most]:
        place = ".".join(str(part) for part in fault["loc"])
        cause = fault["msg"].removeprefix("Value error, ")
        clauses.append(f"{place}: {cause}" if place else cause)
    return "; ".join(clauses)
