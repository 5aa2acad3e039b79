"""Faults of a model call, sorted by who must act. Their text never holds a key."""


class ModelError(Exception):
    pass


class TryLater(ModelError):
    """The endpoint is down or slow. The caller may wait at least `seconds`, and send the request again."""

    def __init__(self, message: str, *, seconds: float = 0) -> None:
        super().__init__(message)
        self.seconds = seconds


class BadReply(ModelError):
    """The model answered, but not usably. The caller may ask again, and say why."""


class Refused(ModelError):
    """The request cannot pass until a person changes something. It must not be sent again."""


class ContextOverflow(Refused):
    """The request does not fit the model's context, and its history cannot be made shorter."""


class BudgetSpent(Refused):
    """The run's budget cannot cover this call."""
