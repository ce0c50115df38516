"""Writing a file for node_exporter's textfile collector."""

import os

from prometheus_client import write_to_textfile

from guard.base.errors import UsageError
from guard.metrics.families import everything
from guard.metrics.journals import Snapshot


class Textfile:
    def __init__(self, path: str) -> None:
        if not path.endswith(".prom"):
            raise UsageError(f"--textfile {path}: node_exporter reads only files whose names end in .prom.")
        if not os.access(os.path.dirname(path) or ".", os.W_OK | os.X_OK):
            raise UsageError(f"--textfile {path}: its folder is missing or can't be written.")
        self._path = path

    def publish(self, snapshot: Snapshot) -> None:
        umask = os.umask(0o022)  # node_exporter runs as another user
        try:
            write_to_textfile(self._path, everything(snapshot))
        finally:
            os.umask(umask)
