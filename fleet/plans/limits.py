"""How large a plan may be."""

MAX_BYTES = 32_000_000
MAX_TASKS = 10_000
MAX_DEPENDENCIES = 200_000
# One task as JSON, its context included.
MAX_TASK_BYTES = 1_000_000
MAX_DEPTH = 64
MAX_YAML_VALUES = 1_000_000
