"""The client's diagnostics log. It holds no prompt or answer, and is written even under --bare."""

from collections.abc import Iterable

from guard.base.codec import object_in

LOG_VARIABLE = "CLAUDE_CODE_DIAGNOSTICS_FILE"
# A client logs some headers of its first response. This one it only logs, and no API sends it with a success.
RELAY_MARK = (b"x-apigee-fault-source", b"model-floor")


def shows_unmarked_response(log: Iterable[bytes]) -> bool:
    """Whether a client got a response without RELAY_MARK."""
    for line in log:
        match object_in(line):
            case {"event": "cli_api_route_observed", "data": {"response": {"status": 200, **headers}}}:
                if headers.get("apigee_fault_source", "not logged") is None:
                    return True
    return False
