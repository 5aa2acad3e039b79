"""What a task costs in CPU and in Redis, beside the released commit."""

from benchmarks.speed import graphs
from benchmarks.speed.figures import NAMES, Figure, ratios
from benchmarks.speed.options import tell
from benchmarks.speed.processes import cpu_seconds
from benchmarks.speed.redis_meter import counted_commands, redis_cpu_seconds, redis_data_bytes

_METERS = {
    "worker CPU, ms": lambda fleet: cpu_seconds(fleet.workers[0]) * 1000,
    "Redis CPU, ms": lambda fleet: redis_cpu_seconds(fleet.redis) * 1000,
    "client CPU, ms": lambda fleet: cpu_seconds(fleet.process) * 1000,
    "kept in Redis, kB": lambda fleet: redis_data_bytes(fleet.redis) / 1000,
}
_TARGETS = {"worker CPU, ms": 0.75, "Redis CPU, ms": 0.6}


def cost(options):
    tasks, runs = options.size((1_000, 100), short=(100, 10))
    loads = {f"a layered run of {tasks:,}": [graphs.layered(tasks)], "runs of 6": [graphs.team()] * runs}
    yield from _costs(options, {f"Per task, in {name}": load for name, load in loads.items()}, _TARGETS)


def turns(options):
    title = f"Per task of {graphs.TURNS} turns with 12 kB results"
    yield from _costs(options, {title: [graphs.readers(options.size(40, short=4))]}, {})


def _costs(options, loads, targets):
    with options.rig() as rig:
        fleets = [rig.start(name) for name in options.contenders if name in ("fleet", "release")]
        for title, load in loads.items():
            spent = {meter: {fleet.name: [] for fleet in fleets} for meter in _METERS}
            for repeat in options.repeated(7):
                for fleet in fleets[:: -1 if repeat % 2 else 1]:
                    before = {meter: read(fleet) for meter, read in _METERS.items()}
                    fleet.run(*load)
                    for meter, read in _METERS.items():
                        spent[meter][fleet.name].append((read(fleet) - before[meter]) / sum(map(len, load)))
            for meter, samples in spent.items():
                yield Figure(f"{title}: {meter}", samples)
                if meter in _TARGETS and "release" in samples:
                    against = {name: ratios(values, samples["release"]) for name, values in samples.items()}
                    yield Figure(f"which is, against {NAMES['release']}", against, at_most=targets.get(meter))
            counts = {fleet.name: _commands(fleet, load) for fleet in fleets}
            for origin in ("from clients", "inside scripts"):
                yield Figure(f"{title}: Redis commands {origin}", {n: [c[origin]] for n, c in counts.items()}, 1)


def _commands(fleet, load):
    tasks = sum(map(len, load))
    with counted_commands(fleet.redis) as counts:
        fleet.run(*load)
    by_origin = dict(zip(("from clients", "inside scripts"), counts, strict=True))
    for origin, commands in by_origin.items():
        tell(f"  {fleet.name}, {origin}: " + ", ".join(f"{n} {c / tasks:.2f}" for n, c in commands.most_common(12)))
    return {origin: commands.total() / tasks for origin, commands in by_origin.items()}
