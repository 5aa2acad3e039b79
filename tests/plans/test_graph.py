from fleet.plans.graph import as_mermaid, as_text
from fleet.plans.schema import Task
from fleet.states import TaskStatus

TASKS = [
    Task(task_id="end", role="writer", goal="Join\nthem", depends_on=["a", "earlier"]),
    Task(task_id="a", goal='Say "<b>" \x1b[2J'),
]


def test_the_text_graph_goes_stage_by_stage_without_control_characters():
    assert as_text(TASKS).splitlines() == [
        "Stage 1",
        "  a (researcher)",
        '      Say "<b>" \ufffd[2J',
        "Stage 2",
        "  end (writer) <- a, earlier",
        "      Join them",
    ]


def test_mermaid_keeps_a_users_text_inside_labels():
    assert as_mermaid(TASKS, {"a": TaskStatus.FAILED}).splitlines()[:4] == [
        "flowchart TD",
        '  t0["end (writer)<br>Join them"]',
        '  t1["a (researcher)<br>Say #34;#60;b#62;#34; \ufffd#91;2J<br>failed"]:::failed',
        "  t1 --> t0",
    ]
