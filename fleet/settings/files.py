"""`[files]` and `[sandbox]`."""

from fleet.settings.section import Section


class Files(Section):
    pass


class Sandbox(Section):
    pass
