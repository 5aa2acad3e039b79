"""Small scripted models."""

from itertools import chain, repeat

from fleet.testing.endpoint import Http

OUTAGE = Http(500, {"error": {"message": "upstream fell over"}})
REFUSAL = Http(400, {"error": {"message": "this request is wrong"}})


def in_turn(**answers):
    """For each task id or purpose, its answers in order. The last repeats, and a function is asked with the call."""
    turns = {name: chain(given, repeat(given[-1])) for name, given in answers.items()}

    def script(call):
        name = call.task_id if call.purpose == "work" and call.task_id in turns else call.purpose
        answer = next(turns[name]) if name in turns else None
        return answer(call) if callable(answer) else answer

    return script


def after(gate, answer=None):
    """An answer that is held until the gate is set."""
    return lambda call: gate.wait(90) and answer


def most_at_once(calls):
    moments = sorted([(call.started, 1) for call in calls] + [(call.ended, -1) for call in calls])
    now = most = 0
    for _, change in moments:
        now += change
        most = max(most, now)
    return most
