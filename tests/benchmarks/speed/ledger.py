"""What the endpoint saw of one run, and whether that was all of the work."""

import random
import re

_MARK = re.compile(r"mark_[a-z]{12}")
_PROSE = (
    "The sources agree on the main point, and differ only in how they put it. Nothing that the task asked for was "
    "missing, and each fact was checked against a second source before it was written down."
)


class Ledger:
    """Each reply carries a random mark, so a request can only hold it if that reply came first and was passed on."""

    def __init__(self, graph):
        self._graph = graph
        self._marks = {}
        self._merge_marks = []
        self._merged = set()
        self._faults = []

    def work(self, task_id, prompt):
        """The reply, and the seconds to wait before giving it."""
        if task_id not in self._graph:
            self._faults.append(f"{task_id!r} is no task of the run")
            return "", 0
        if task_id in self._marks:
            self._faults.append(f"{task_id} ran twice")
        for needed in self._graph[task_id]["after"]:
            if needed not in self._marks or self._marks[needed] not in prompt:
                self._faults.append(f"{task_id} ran without the output of {needed}")
        self._marks[task_id] = _new_mark()
        return f"{self._marks[task_id]} {_PROSE}", self._graph[task_id]["seconds"]

    def merge(self, prompt):
        self._merged.update(_MARK.findall(prompt))
        self._merge_marks.append(_new_mark())
        return f"{self._merge_marks[-1]} {_PROSE}", 0

    def faults(self, report):
        """A large merge may go in levels, if each level's notes reach the next."""
        found = self._faults + [f"{name} never ran" for name in self._graph if name not in self._marks]
        found += [f"{name} was not merged" for name, mark in self._marks.items() if mark not in self._merged]
        if any(mark not in self._merged for mark in self._merge_marks[:-1]):
            found.append("the reply to a merge was dropped")
        if not self._merge_marks or self._merge_marks[-1] not in report:
            found.append("the report is not the last merge's reply")
        return found


def _new_mark():
    # Letters alone, since Fleet looks for the source of each figure in a report.
    return "mark_" + "".join(random.choices("abcdefghijklmnopqrstuvwxyz", k=12))
