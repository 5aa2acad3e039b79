"""From each task's calls to the run's dollars and time."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, reduce

from celery.utils.time import rate

from fleet.engine.estimating.forecast import Work
from fleet.engine.estimating.load import Load, Span
from fleet.models.endpoints import named_models
from fleet.models.prices import Tariff, find_tariff
from fleet.models.tokens import Tokens
from fleet.results import Estimate, TaskEstimate
from fleet.settings import Role, Settings
from fleet.store.records import MERGE_STEP, RunRequest

# Providers promise a day for a batch, and say that most take under an hour.
BATCH_SECONDS = Span(60, 3600, 86_400)
_BATCH_PRICE = 0.5


def total(settings: Settings, request: RunRequest, works: Sequence[Work]) -> Estimate:
    tariffs, unpriced = cache(lambda *model: find_tariff(settings, *model)), set[str]()

    def dollars(work: Work) -> Span:
        cost = Span()
        for role, load in work.loads:
            for name, options, model in named_models(settings, role)[:1]:
                if tariff := model and tariffs(name, options.base_url, model):
                    cost += _cost(tariff, load) * (_BATCH_PRICE if _is_batched(request, work) else 1)
                else:
                    unpriced.add(model)
        return cost

    costs, loads = [dollars(work) for work in works], [_load(work) for work in works]
    whole = sum(loads, Load())
    spans = {
        "items": sum((work.items for work in works), Span()),
        "requests": whole.requests,
        "input_tokens": whole.input_tokens,
        "output_tokens": whole.output_tokens,
        "seconds": _seconds(settings, request, works).rounded_up(),
    }
    figures: dict[str, list[float]] = {name: [round(end) for end in span.ends] for name, span in spans.items()}
    if not unpriced:
        figures["cost_usd"] = [round(end, 6) for end in sum(costs, Span()).ends]
    notes = [f"Task {work.task_id}: {work.note}." for work in works if work.note]
    notes += [f"The price of {model!r} is unknown. Give it under [prices]." for model in sorted(unpriced) if model]
    notes += ["No model is named, so there is no price. Set FLEET_MODEL."] if "" in unpriced else []
    budgets = {"run_tokens": (whole.input_tokens + whole.output_tokens).likely, "run_usd": sum(costs, Span()).likely}
    notes += [f"That is over {name}." for name, need in budgets.items() if 0 < getattr(request.limits, name) < need]
    tasks = [
        TaskEstimate(
            task_id=work.task_id,
            items=round(work.items.likely),
            reused_items=work.reused_items,
            requests=round(load.requests.likely),
            input_tokens=round(load.input_tokens.likely),
            output_tokens=round(load.output_tokens.likely),
            cost_usd=None if unpriced else round(cost.likely, 6),
            basis="reused" if work.is_reused else "measured" if work.is_measured else "assumed",
            runs_because=work.reason,
        )
        for work, load, cost in zip(works, loads, costs, strict=True)
    ]
    ranges = {name: (low, high) for name, (low, _, high) in figures.items()}
    likely = {name: ends[1] for name, ends in figures.items()}
    return Estimate.model_validate({**likely, "ranges": ranges, "tasks": tasks, "notes": notes})


def _load(work: Work) -> Load:
    return sum((load for _, load in work.loads), Load())


def _is_batched(request: RunRequest, work: Work) -> bool:
    return request.batch and work.task_id != MERGE_STEP


def _cost(tariff: Tariff, load: Load) -> Span:
    """Of one average request at a time, since a long prompt may have a price of its own."""
    ends = zip(load.requests.ends, load.input_tokens.ends, load.output_tokens.ends, strict=True)
    return Span(*(count and count * tariff(Tokens(round(i / count), round(o / count))) for count, i, o in ends))


def _seconds(settings: Settings, request: RunRequest, works: Sequence[Work]) -> Span:
    """The longest chain of tasks, unless `max_parallel`, a quota or one worker's `rate_limit` takes longer."""
    most, ended = request.limits.max_parallel, dict[str, Span]()
    limits: dict[object, Span] = defaultdict(Span)
    for work in works:
        load, count = _load(work), work.conversations.at_least(1)
        each = Span(*(1 / end for end in count.ends))
        if _is_batched(request, work):
            own = (load.requests * each).rounded_up() * BATCH_SECONDS
        else:
            own = load.seconds * each * (count * (1 / most)).rounded_up() if most else load.seconds * each
            shares = _shares(settings, work) | {"slots": load.seconds * (1 / most if most else 0)}
            for limit, seconds in shares.items():
                limits[limit] += seconds
                own = own.at_least(seconds)
        start = reduce(Span.at_least, (ended[task_id] for task_id in work.depends_on), Span())
        ended[work.task_id] = start + own
    return reduce(Span.at_least, (*ended.values(), *limits.values()), Span())


def _shares(settings: Settings, work: Work) -> dict[object, Span]:
    """How many seconds of each limit the task uses up."""
    shares: dict[object, Span] = defaultdict(Span)
    role: Role
    for role, load in work.loads:
        for name, options, _ in named_models(settings, role)[:1]:
            if options.requests_per_second:
                shares[name, "requests"] += load.requests * (1 / options.requests_per_second)
            if options.tokens_per_minute:
                shares[name, "tokens"] += (load.input_tokens + load.output_tokens) * (60 / options.tokens_per_minute)
        if role.takes_tasks and (per_second := rate(role.rate_limit)):
            shares[role.name, "rate"] += work.conversations * (1 / per_second)
    return shares
