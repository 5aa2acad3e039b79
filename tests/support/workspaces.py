"""A run's workspaces and tools on a real Redis, without the engine."""

from fleet.files.store import FileStore
from fleet.files.workspace import Workspace
from fleet.settings import Role, Settings
from fleet.tools.definition import ToolContext
from fleet.tools.toolbox import Toolbox


class Machine:
    """One worker's view of the run `run`: its own FLEET_HOME, and the Redis that all share."""

    def __init__(self, redis, keys, home, *, folder=None, **settings):
        self.settings = Settings(home=home, **settings)
        self.store = FileStore(self.settings, redis, keys)
        self.toolbox = Toolbox(self.settings)
        self.folder = folder and str(folder)
        redis.hset(keys.run("run", "record"), "status", "running")

    def workspace(self, task="a", after=(), run_id="run", run_uid="uid"):
        return Workspace(
            self.settings,
            self.store,
            run_id=run_id,
            run_uid=run_uid,
            folder=self.folder,
            task_id=task,
            may_replace=lambda other: other in after,
        )

    def tool(self, reference):
        (tool,) = self.toolbox.for_role(Role("tester", tools=[reference])).values()
        return tool

    def call(self, reference, /, task="a", after=(), **arguments):
        context = ToolContext(run_id="run", task_id=task, workspace=self.workspace(task, after))
        return self.toolbox.call(self.tool(reference), arguments, context)

    def python(self, code, **options):
        return self.call("run_python", code=code, **options)
