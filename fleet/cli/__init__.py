"""The `fleet` command. Nothing heavy is imported until a subcommand runs."""

import io
import pkgutil
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import click

from fleet.cli.connection import Source, app_option
from fleet.cli.text import tell
from fleet.errors import FleetError
from fleet.text.names import unknown_name

INTERRUPTED = 130

# Each command's place in this package, and its line in `fleet --help`.
COMMANDS = {
    "run": ("run:run", "Take a goal or a plan to a report."),
    "plan": ("plan:plan", "Print the plan for a goal, without running it."),
    "estimate": ("estimate:estimate", "Say what a run would cost, without running it."),
    "demo": ("demo:demo", "Count log lines with a scripted model. Needs no key."),
    "status": ("status:status", "Show a run's tasks, usage and what it waits for."),
    "result": ("result:result", "Print a run's report."),
    "report": ("report:report", "Write a run as one HTML page."),
    "logs": ("logs:logs", "Print a run's or a task's life, from all workers."),
    "runs": ("runs:runs", "List or delete runs."),
    "cancel": ("steer:cancel", "Stop a run, and keep what it has finished."),
    "resume": ("steer:resume", "Run again what did not succeed."),
    "answer": ("steer:answer", "Answer a run's question."),
    "approve": ("steer:approve", "Allow a tool call or a held plan."),
    "reject": ("steer:reject", "Refuse a tool call or a held plan."),
    "memory": ("memory:memory", "Add to, search and prune the shared memory."),
    "worker": ("worker:worker", "Work on the queues of a shared Redis."),
    "serve": ("serve:serve", "Serve the console and the HTTP API."),
    "queues": ("queues:queues", "Show what waits and runs on each queue."),
    "workers": ("workers:workers", "List the live workers."),
    "metrics": ("metrics:metrics", "Print or serve the Prometheus metrics."),
    "kubernetes": ("kubernetes:kubernetes", "Print each role's Deployment and ScaledObject."),
    "doctor": ("doctor:doctor", "Check the settings, Redis, sandbox and models."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing or cmd_name.startswith("-"):
                return None
            ctx.fail(unknown_name("command", cmd_name, COMMANDS))
        command: click.Command = pkgutil.resolve_name(f"{__name__}.{COMMANDS[cmd_name][0]}")
        for each in (command, *getattr(command, "commands", {}).values()):
            if not any(parameter.name == "app" for parameter in each.params):
                app_option(each)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FleetError as error:
            tell(f"Error: {error}")
            ctx.exit(error.exit_code)
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="celery-fleet")
@app_option
def cli() -> None:
    """Run teams of LLM agents on Celery: a sentence in, one report out.

    Try `fleet demo`. Then set OPENAI_API_KEY and FLEET_MODEL, and try `fleet run "your goal"`.
    """


def main(args: Sequence[str] | None = None, *, app: str | None = None, prog_name: str = "fleet") -> NoReturn:
    """Run one command and exit. A host names its own Fleet in `app`, as a user does with --app."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    cli.main(args, prog_name=prog_name, obj=Source(app))
