"""The floor: an asyncio task for each task, which starts when its inputs are there. Nothing is stored."""

import asyncio

from tests.benchmarks.speed.contenders.peer import merge, serve, work


def prepare(graph):
    async def run(run_id):
        async def do(name):
            return await work(run_id, name, [await tasks[needed] for needed in graph[name]["after"]])

        tasks = {name: asyncio.create_task(do(name)) for name in graph}
        return await merge(run_id, await asyncio.gather(*tasks.values()))

    return run


if __name__ == "__main__":
    asyncio.run(serve(prepare))
