"""The way in: a fleet's roles and settings, and its runs."""

import inspect
import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from fleet import assembly
from fleet.engine.dispatcher import Dispatcher
from fleet.errors import ArchiveError, InputError, NewerFormat, RunNotFound, SettingsError
from fleet.models.quota.usage import read_scope_usage
from fleet.results import Estimate, QueueDepth, RunSummary, Usage
from fleet.run import Run, damaged
from fleet.settings import Role, Settings, load_settings
from fleet.settings.roles import layer_roles, misspelt_roles
from fleet.states import RunStatus
from fleet.store.connection import explained
from fleet.store.scripts import archived
from fleet.submission.checks import MOST_SCOPE_CHARS, PlanLike, check_run_id, check_text
from fleet.submission.request import Submission, prepare
from fleet.submission.starting import start
from fleet.text.names import load_object, unknown_name
from fleet.threads.once import PerProcess

if TYPE_CHECKING:
    from fleet.agents.planning.templates import Template
    from fleet.engine.celery.app import FleetCelery
    from fleet.engine.runner import Runner
    from fleet.memory.shared import SharedMemory

MOST_RUNS_A_PAGE = 1000

# A command may make several Fleets from the same settings.
_warn_once = cache(logging.getLogger(__name__).warning)


class Fleet:
    """Making one connects to nothing. It may be shared by threads, and used after a fork."""

    def __init__(
        self,
        *,
        roles: Iterable[Role] = (),
        templates: Iterable["Template"] = (),
        settings: Settings | Mapping[str, Any] | None = None,
    ) -> None:
        """A mapping of `settings` is laid over the settings file and the environment."""
        self.settings = settings if isinstance(settings, Settings) else load_settings(settings)
        in_code = [(role.name, role) for role in roles]
        self.roles = layer_roles(self.settings.roles.items(), in_code)
        self.settings_warnings = tuple(misspelt_roles(self.settings.roles, dict(in_code)))
        for warning in self.settings_warnings:
            _warn_once(warning)
        self.templates = tuple(templates)
        self._app, self._runner = PerProcess(self._make_app), cache(self._make_runner)
        self.parts = assembly.client_parts(self.settings, self.roles, Dispatcher(self._app))

    def _make_app(self) -> "FleetCelery":
        from fleet import tasks
        from fleet.engine.celery.app import FleetCelery

        self.parts.host()  # noted now, before a worker makes this app the current one
        app = FleetCelery(self.settings, self.parts.redis, [n for n in self.roles if n != "reviewer"], self._runner)
        tasks.register(app, self.roles.values())
        return app

    def _make_runner(self) -> "Runner":
        from fleet.engine.runner import Runner

        # A prefork worker's children go on with what it has made.
        self._app.keep_in_forks()
        self.parts.gateway.keep_in_forks()
        return Runner(assembly.worker_parts(self.parts, self.templates))

    @classmethod
    def local(
        cls,
        *,
        roles: Iterable[Role] = (),
        templates: Iterable["Template"] = (),
        settings: Settings | Mapping[str, Any] | None = None,
    ) -> AbstractContextManager["Fleet"]:
        """A fleet with a private Redis and worker, which stop at the end of the `with` block."""
        from fleet.local.session import private_session

        return private_session(cls(roles=roles, templates=templates, settings=settings))

    @property
    def celery(self) -> Any:
        """Fleet's own Celery app, for `celery -A` and Flower."""
        _ = self.parts.url  # which raises if there is none
        return self._app()

    @property
    def memory(self) -> "SharedMemory":
        return self.parts.memory()

    def submit(
        self,
        goal: str = "",
        *,
        plan: PlanLike | None = None,
        id: str | None = None,
        workspace: str | Path | None = None,
        files: Mapping[str, bytes | str] | None = None,
        after: str | None = None,
        scope: str = "",
        metadata: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
        limits: Mapping[str, Any] | None = None,
        output: type[BaseModel] | dict[str, Any] | None = None,
        hold: bool = False,
        batch: bool = False,
        on_end: object = None,
        sample: int | None = None,
    ) -> Run:
        """Start a run, and return at once. The same `id` with the same request gives the run that exists.

        Args:
            plan: Runs as it is, with no planner.
            workspace: A folder that the workers can see. Without it, the run has an empty one.
            files: Contents by name, sent to the workers with no shared disk.
            after: The id of a run to follow up.
            scope: The tenant or user. Scopes take turns in the queues, and share no memory.
            metadata: Kept with the run, for you.
            context: Given to tools, and never shown to a model.
            limits: Those of `[limits]` that belong to a run.
            output: A pydantic model or a JSON Schema for the result's `output`.
            hold: Wait for a person to approve the plan.
            batch: Send the tasks' calls through the provider's Batch API, at half the price and up to a day's wait.
            on_end: A Celery task of yours, its name or its signature, to call with the run's id when the run ends.
            sample: Do only the first so many items of each for_each task.
        """
        about = {"scope": scope, "metadata": metadata, "context": context, "limits": limits}
        inputs = {"plan": plan, "workspace": workspace, "files": files, "after": after, "sample": sample}
        return self.start(
            self.prepare(goal, id=id, output=output, hold=hold, batch=batch, on_end=on_end, **about, **inputs)
        )

    async def asubmit(self, goal: str = "", **options: Any) -> Run:
        """`submit`, without blocking the event loop."""
        import asyncio

        return await asyncio.to_thread(self.submit, goal, **options)

    def estimate(self, goal: str = "", **options: Any) -> Estimate:
        """What `submit` with these options would take. A plan needs no model call; a goal is planned by a worker."""
        from fleet import estimation

        submission = self.prepare(goal, **{**options, "id": None, "on_end": None, "hold": True})
        if submission.plan:
            with explained(self.settings.redis_url or ""):
                return estimation.of_supplied_plan(self.parts, submission)
        run = self.start(submission)
        try:
            return estimation.of_held_run(run.result())
        finally:
            run.cancel()
            run.delete()

    def prepare(self, goal: str = "", **options: Any) -> Submission:
        """The checks of `submit`, with nothing started."""
        return prepare(self.parts, goal, **options)

    def start(self, submission: Submission) -> Run:
        with explained(self.parts.url):
            start(self.parts, submission)
        return Run(self.parts, submission.run_id, submission.output_model)

    def get(self, id: str, *, output: type[BaseModel] | None = None) -> Run:
        """Raises `RunNotFound`. With `output`, the result's value is an object of that model."""
        check_run_id(id)
        with explained(self.parts.url):
            try:
                self.parts.reader(id).state()
            except RunNotFound:
                if self.parts.archive.catalog.entry(id):
                    raise archived(id) from None
                raise
            except ValidationError:
                raise damaged(id) from None
            except ArchiveError:  # so that a run whose copy is lost can still be deleted
                if not self.parts.archive.catalog.entry(id):
                    raise
        return Run(self.parts, id, output)

    def runs(
        self, *, scope: str | None = None, status: str | None = None, limit: int = 50, before: str | None = None
    ) -> list[RunSummary]:
        """Newest first. For the next page, pass the last id of this one as `before`."""
        if status is not None and status not in list(RunStatus):
            raise InputError(f"Cannot list runs: {unknown_name('status', status, map(str, RunStatus))}.")
        if not 1 <= limit <= MOST_RUNS_A_PAGE:
            raise InputError(f"A page holds 1 to {MOST_RUNS_A_PAGE:,} runs.")
        wanted, found = RunStatus(status) if status else None, []
        with explained(self.parts.url):
            archive = self.parts.archive
            if archive.is_set:
                archive.catalog.complete()
            for run_id in self.parts.overview.run_ids(scope=scope, status=wanted, batch=limit, before=before):
                try:
                    found.append(Run(self.parts, run_id).summary())
                except NewerFormat:
                    continue
                except (RunNotFound, ArchiveError):  # deleted just now, or archived and out of reach
                    found += filter(None, [archive.catalog.stand_in(run_id)])
                if len(found) == limit:
                    break
        return found

    def queues(self) -> list[QueueDepth]:
        with explained(self.parts.url):
            return self.parts.overview.queues(name for name in self.roles if name != "reviewer")

    def workers(self) -> list[dict[str, Any]]:
        """The live workers: each one's id, the roles whose queues it takes, and its concurrency."""
        with explained(self.parts.url):
            workers = self.parts.overview.workers()
        return [{"id": each.id, "roles": sorted(each.queues), "concurrency": each.concurrency} for each in workers]

    def usage(self, scope: str = "") -> Usage:
        """All that a scope has used, deleted runs included."""
        check_text("scope", scope, MOST_SCOPE_CHARS)
        with explained(self.parts.url):
            return read_scope_usage(self.parts.redis, self.parts.keys, scope)

    def delete_scope(self, scope: str) -> None:
        """Cancel and delete the scope's runs, with their files and archived copies, its memory and its usage."""
        # To `runs`, None is every scope. It is also the key of a user whom Django has just deleted.
        check_text("scope", scope, MOST_SCOPE_CHARS)
        while page := self.runs(scope=scope, limit=MOST_RUNS_A_PAGE):
            # All are cancelled first, since one that is still cancelling its batch cannot be deleted yet.
            for act in (Run.cancel, Run.delete):
                for summary in page:
                    with suppress(RunNotFound):
                        act(Run(self.parts, summary.run_id))
        with explained(self.parts.url):
            self.memory.delete_scope(scope)
            self.parts.redis.delete(*(self.parts.keys.scope(scope, part) for part in ("usage", "day", "day_held")))

    def work(self, roles: Sequence[str] = (), *, concurrency: int | None = None, pool: str | None = None) -> int:
        """Be a worker until stopped."""
        from fleet.engine.worker import run_worker

        return run_worker(self.celery, roles, concurrency=concurrency, pool=pool)

    def close(self) -> None:
        if app := self._app.discard():
            app.close()
        assembly.close(self.parts)


def configured_fleet() -> Fleet:
    """The fleet that `app` names in the settings, or else the settings' own."""
    settings = load_settings()
    return load_app(settings.app) if settings.app else Fleet(settings=settings)


def load_app(reference: str) -> Fleet:
    """`module:name` is a Fleet, or a function that returns one. A bare module stands for `module:fleet`."""
    found = load_object(reference if ":" in reference else f"{reference}:fleet")
    if inspect.isroutine(found):
        found = found()
    if not isinstance(found, Fleet):
        raise SettingsError(f"{reference!r} gives a {type(found).__name__}. Name a Fleet, as 'package.module:name'.")
    return found
