"""`[memory]`."""

from fleet.settings.section import Section


class Memory(Section):
    enabled: bool = False
