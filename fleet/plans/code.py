"""The code that one task delivers and another runs, through `run_code_from`."""

from collections.abc import Iterable

from fleet.plans.schema import Task

_PYTHON = ("python", "python3", "py")


def code_sources(tasks: Iterable[Task]) -> set[str]:
    """The ids of the tasks whose output will be run."""
    return {task.run_code_from for task in tasks if task.run_code_from is not None}


def fenced_code(output: str) -> str:
    """The one Python program in an output. With several, a reviewer could approve one while another runs."""
    from markdown_it import MarkdownIt

    fences = [token for token in MarkdownIt("commonmark").parse(output) if token.type == "fence"]
    marked = [fence for fence in fences if (fence.info.lower().split() or [""])[0] in _PYTHON]
    programs = marked or [fence for fence in fences if not fence.info.strip()]
    if len(programs) != 1 or not programs[0].content.strip():
        found = sum(bool(program.content.strip()) for program in programs)
        raise ValueError(f"The output must hold the whole program in exactly one ```python block, and it has {found}.")
    return programs[0].content
