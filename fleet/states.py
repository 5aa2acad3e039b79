"""The states of tasks and runs."""

from enum import StrEnum


class TaskStatus(StrEnum):
    PENDING = "pending"
    WAITING_DEPENDENCY = "waiting_dependency"
    WAITING_APPROVAL = "waiting_approval"
    RUNNING = "running"
    RETRYING = "retrying"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"

    @property
    def is_final(self) -> bool:
        return self in (self.SUCCEEDED, self.FAILED, self.SKIPPED, self.CANCELLED)


class RunStatus(StrEnum):
    PLANNING = "planning"
    WAITING_INPUT = "waiting_input"
    RUNNING = "running"
    MERGING = "merging"
    SUCCEEDED = "succeeded"
    PARTIAL = "partial"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_final(self) -> bool:
        return self in (self.SUCCEEDED, self.PARTIAL, self.FAILED, self.CANCELLED)
