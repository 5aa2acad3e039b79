"""A user's program: it submits plans, and waits for their results. `fleet worker` does the work."""

import json
import sys
import time

from fleet import Fleet


def plan_of(graph):
    tasks = [{"task_id": name, "goal": f"Do {name}", "depends_on": task["after"]} for name, task in graph.items()]
    return {"goal": "Write the report.", "tasks": tasks}


def main():
    fleet = Fleet()
    for line in sys.stdin:
        plans = {run_id: plan_of(graph) for run_id, graph in json.loads(line).items()}
        started = time.perf_counter()
        runs = [fleet.submit(plan=plan, id=run_id) for run_id, plan in plans.items()]
        results = [run.result() for run in runs]
        seconds = time.perf_counter() - started
        for result in results:
            if result.status != "succeeded":
                sys.exit(f"A run ended as {result.status}: {result.error or result.missing_tasks[:3]}")
        print(json.dumps({"seconds": seconds, "reports": {each.run_id: each.report for each in results}}), flush=True)


if __name__ == "__main__":
    main()
