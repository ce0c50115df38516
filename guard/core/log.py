"""A run's records, on their way to the journal and to the sidecars of its literal artifacts."""

import os

from guard.client.checkouts import Checkout
from guard.records import sidecar
from guard.records.journal import Journal
from guard.records.types import FileSeal, RunEvent, Start


class RunLog:
    def __init__(self, journal: Journal, literals: list[str], *, enforcing: bool) -> None:
        self.journal = journal
        self.events: list[RunEvent] = []
        self._lines: list[str] = []
        self._enforcing = enforcing
        self._written = dict.fromkeys(literals, 0)  # how many of the lines each sidecar has

    def write(self, event: RunEvent) -> None:
        self._lines.append(self.journal.write(event))
        self.events.append(event)
        for artifact, written in list(self._written.items()):
            if not (isinstance(event, Start) and self._sidecar_would_be_in_the_way(artifact)):
                del self._written[artifact]  # one that fails is left to the seal, so that the failure can be recorded
                sidecar.append(artifact, self._lines[written:])
                self._written[artifact] = len(self._lines)

    def seal(self, artifact: str, seal: FileSeal) -> None:
        """A pattern's file has none of the run's records yet, and the agent may have deleted a literal's sidecar."""
        was_literal = self._written.pop(artifact, None) is not None
        present = sidecar.content_of(artifact)
        missing = [line for line in self._lines if line.encode() not in present]
        sidecar.append(artifact, [*missing, self.journal.line(seal)], sync=True)
        if was_literal:
            self._written[artifact] = len(self._lines)

    def _sidecar_would_be_in_the_way(self, artifact: str) -> bool:
        """`mkdir` and `git clone` trip over a new folder, and `git pull` and `git checkout` over a changed file."""
        folder = os.path.dirname(artifact)
        # An observing run must show at once, as it may die after a weak write.
        return not os.path.isdir(folder) or (self._enforcing and Checkout.around(folder) is not None)
