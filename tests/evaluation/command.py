"""The command behind `make eval`."""

import json
import sys
from statistics import median

import click

from fleet.cli.tables import show_table
from fleet.cli.text import one_line, tell
from fleet.errors import FleetError
from fleet.models.endpoints import check_models
from fleet.settings import load_settings
from tests.evaluation.goals import make_goals
from tests.evaluation.scoring import VERDICTS
from tests.evaluation.trials import make_setups, run_trials

HEADINGS = ["SET-UP", "GOALS RIGHT", "FACTS RIGHT", "WRONG ENTITY", "OTHER WRONG", "MISSING", "NO REPORT"]
HEADINGS += ["MEDIAN TIME", "TOKENS IN", "TOKENS OUT", "COST"]
_POSITIVE = click.IntRange(min=1)


@click.command(context_settings={"show_default": True})
@click.option("--model", help="MODEL or ENDPOINT:MODEL.  [default: FLEET_MODEL]")
@click.option("--cheap", help="Also run Fleet with this model for its tasks.")
@click.option("--goals", "how_many", type=click.IntRange(1, 20), default=20, help="Only the first so many.")
@click.option("--seed", type=int, default=1)
@click.option("--run-tokens", type=_POSITIVE, default=500_000, help="The budget of each run.")
@click.option("--run-seconds", type=_POSITIVE, default=900, help="The deadline of each run's tasks.")
@click.option("--max-output-tokens", type=_POSITIVE, default=4096, help="The cap on each reply.")
@click.option("--save", type=click.File("w", "utf-8", lazy=False), help="Write each trial here, as a line of JSON.")
def evaluate(model, cheap, how_many, seed, run_tokens, run_seconds, max_output_tokens, save):
    """Put goals with known answers to Fleet and to one agent, with the same model and tools."""
    setups = make_setups(model=model, cheap=cheap, max_output_tokens=max_output_tokens)
    limits = {"run_tokens": run_tokens, "run_seconds": run_seconds}
    trials = []
    try:
        settings = load_settings()
        check_models(settings, [role for roles in setups.values() for role in roles], need_prices=False)
        tell(f"{how_many * len(setups)} runs, of at most {run_tokens:,} tokens each.")
        for trial in run_trials(make_goals(seed)[:how_many], setups, settings, limits=limits):
            trials.append(trial)
            right = f"{trial.facts['right']}/{sum(trial.facts.values())} right"
            tell(
                one_line(
                    f"{trial.goal}, {trial.setup}: {right}, {trial.seconds:.1f} s, {trial.status}. {trial.error or ''}"
                )
            )
            if save:
                print(
                    json.dumps({**vars(trial), "usage": dict(trial.usage)}, ensure_ascii=False), file=save, flush=True
                )
    except FleetError as error:
        tell(f"Error: {error}")
        sys.exit(error.exit_code)
    finally:
        # What was paid for is shown after Ctrl-C too.
        groups = {setup: [trial for trial in trials if trial.setup == setup] for setup in setups}
        if trials:
            show_table(HEADINGS, [summary(setup, group) for setup, group in groups.items() if group])


def summary(setup, trials):
    facts = {verdict: sum(trial.facts[verdict] for trial in trials) for verdict in VERDICTS}
    costs = [trial.usage.cost_usd for trial in trials if trial.usage.input_tokens or trial.usage.output_tokens]
    return [
        setup,
        f"{sum(trial.is_right for trial in trials)}/{len(trials)}",
        f"{facts['right']}/{sum(facts.values())}",
        facts["misplaced"],
        facts["wrong"],
        facts["missing"],
        sum(not trial.report for trial in trials),
        f"{median(trial.seconds for trial in trials):.1f} s",
        f"{sum(trial.usage.input_tokens for trial in trials):,}",
        f"{sum(trial.usage.output_tokens for trial in trials):,}",
        "unknown" if None in costs or not costs else f"${sum(costs):.4f}",
    ]
