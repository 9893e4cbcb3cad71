"""Tells whether a framework's classes were patched, as tracing libraries do at import."""


class Snapshot:
    def __init__(self, *classes: type) -> None:
        self._members = [(vars(kind), dict(vars(kind))) for kind in classes]

    def is_current(self) -> bool:
        return all(now == before for now, before in self._members)
