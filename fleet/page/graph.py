"""Where the tasks and their dependencies go in the picture of a plan. Units are pixels."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from fleet.page.steps import Step
from fleet.plans.graph import stages

MOST_CARDS = 40
# Past this, lines hide more than they show, and only the critical path's are drawn.
MOST_EDGES = 1500

CARD_WIDTH, CARD_HEIGHT = 176, 48
_COLUMN, _CARD_SLOT, _LINE_SLOT, _MARGIN = 220, 60, 14, 4
CELL = 20
_CELL_SLOT, _CELLS_IN_A_ROW, _BETWEEN_STAGES = 24, 40, 26


class Node(NamedTuple):
    step: Step
    x: int
    y: int


class Edge(NamedTuple):
    outline: str
    is_critical: bool


@dataclass(frozen=True)
class Graph:
    has_cards: bool
    width: int
    height: int
    nodes: list[Node]
    edges: list[Edge]
    edges_left_out: int = 0


def lay_out_graph(tasks: Sequence[Step], path: Sequence[Step]) -> Graph:
    critical = set(pairwise(step.task_id for step in path))
    return (_as_cards if len(tasks) <= MOST_CARDS else _as_cells)(stages(tasks), critical)


def _as_cards(columns: list[list[Step]], critical: set[tuple[str, str]]) -> Graph:
    """Left to right. A line that crosses a column has a slot in it, so that it never passes behind another card."""
    column_of = {step.task_id: number for number, column in enumerate(columns) for step in column}
    links = _links(columns)
    # For each column, the tasks that have a card or a passing line in it, with what leads there from the one before.
    slots: list[dict[str, list[str]]] = [{step.task_id: [] for step in column} for column in columns]
    for source, target in links:
        slots[column_of[target]][target].append(source)
        for number in range(column_of[source] + 1, column_of[target]):
            slots[number][source] = [source]
    sizes = [
        {name: _CARD_SLOT if column_of[name] == number else _LINE_SLOT for name in column}
        for number, column in enumerate(slots)
    ]
    height = max(sum(column.values()) for column in sizes)
    middle: dict[int, dict[str, int]] = defaultdict(dict)
    for number, column in enumerate(slots):
        pull = {name: fmean([middle[number - 1][each] for each in leads] or [0]) for name, leads in column.items()}
        top = (height - sum(sizes[number].values())) // 2
        for name in sorted(column, key=pull.__getitem__):
            middle[number][name] = top + sizes[number][name] // 2
            top += sizes[number][name]

    def outline(source: str, target: str) -> str:
        first, last = column_of[source], column_of[target]
        y = middle[first][source]
        parts = [f"M{_MARGIN + first * _COLUMN + CARD_WIDTH} {y}"]
        for number in range(first + 1, last + 1):
            x, to = _MARGIN + number * _COLUMN, middle[number][target if number == last else source]
            bend = x - (_COLUMN - CARD_WIDTH) // 2
            parts.append(f"C{bend} {y} {bend} {to} {x} {to}" + (f"h{CARD_WIDTH}" if number < last else ""))
            y = to
        return "".join(parts)

    nodes = [
        Node(step, _MARGIN + number * _COLUMN, middle[number][step.task_id] - CARD_HEIGHT // 2)
        for number, column in enumerate(columns)
        for step in column
    ]
    width = 2 * _MARGIN + (len(columns) - 1) * _COLUMN + CARD_WIDTH
    return Graph(True, width, height, nodes, [Edge(outline(*link), link in critical) for link in links])


def _as_cells(bands: list[list[Step]], critical: set[tuple[str, str]]) -> Graph:
    """Top to bottom, with each stage as a block of small squares."""
    across = min(max(map(len, bands)), _CELLS_IN_A_ROW)
    nodes, top = {}, _MARGIN
    for band in bands:
        left = _MARGIN + (across - min(len(band), across)) * _CELL_SLOT // 2
        for number, step in enumerate(band):
            row, column = divmod(number, across)
            nodes[step.task_id] = Node(step, left + column * _CELL_SLOT, top + row * _CELL_SLOT)
        top = nodes[band[-1].task_id].y + CELL + _BETWEEN_STAGES

    def outline(source: str, target: str) -> str:
        start, end = nodes[source], nodes[target]
        return f"M{start.x + CELL // 2} {start.y + CELL}L{end.x + CELL // 2} {end.y}"

    links = _links(bands)
    drawn = links if len(links) <= MOST_EDGES else [link for link in links if link in critical]
    edges = [Edge(outline(*link), link in critical) for link in drawn]
    width, height = 2 * _MARGIN + across * _CELL_SLOT, top - _BETWEEN_STAGES + _MARGIN
    return Graph(False, width, height, list(nodes.values()), edges, len(links) - len(drawn))


def _links(groups: list[list[Step]]) -> list[tuple[str, str]]:
    steps = {step.task_id: step for group in groups for step in group}
    return [(other, task_id) for task_id, step in steps.items() for other in step.depends_on if other in steps]
