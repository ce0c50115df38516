"""A hook's part in a probe by `run` or `doctor`: show that it was called, record nothing, allow nothing."""

from __future__ import annotations

import os

from guard.base.files import replace_file
from guard.client.payloads import Reply
from guard.client.variables import disarming_variables
from guard.hooks.events import EVENTS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.hooks.context import Options


def witness_path(folder: str, scope: str, event: str) -> str:
    """The file holds the names of the disarming variables that the hook saw."""
    return f"{folder}/{scope}.{event}.fired"


def show_presence(folder: str, event: str, options: Options) -> Reply:
    path = witness_path(folder, options.last("scope") or "file", event)
    replace_file(path, " ".join(disarming_variables(os.environ)).encode())
    return Reply.refuse("this session is only a probe") if EVENTS[event].blocks else Reply()
