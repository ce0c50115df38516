"""The variables that lead the client to the relay, and the script that takes them back from the agent's commands."""

from collections.abc import Mapping
from shlex import quote
from urllib.parse import urlsplit

from guard.relay.route import NO_PROXY_NAMES, PROXY_NAMES, Route

PROXY_USER = "model-floor"


def base_url_variables(route: Route, name: str, address: str, secret: str) -> dict[str, str]:
    variables = {name: f"http://{address}/{secret}{urlsplit(route.variables[name].strip()).path}"}
    # The user's proxy could not reach this machine's loopback, and must not learn the secret.
    exempted = route.exemptions(*NO_PROXY_NAMES)
    if route.proxy and exempted != ["*"]:
        for each in NO_PROXY_NAMES:
            variables[each] = ",".join([*(route.exemptions(each) or exempted), address])
    return variables


def proxy_variables(route: Route, address: str, secret: str) -> dict[str, str]:
    """Takes a name that other programs heed no more than the user's own. With no proxy set, most then pass us by."""
    taken = next((name.lower() for name in PROXY_NAMES if route.variables.get(name)), "HTTP_PROXY")
    variables = dict.fromkeys(PROXY_NAMES[: PROXY_NAMES.index(taken)], "")  # so that no settings file can set them
    variables[taken] = f"http://{PROXY_USER}:{secret}@{address}"
    for name in NO_PROXY_NAMES:
        entries = route.exemptions(name)
        kept = [entry for entry in entries if not any(origin.is_exempted_by(entry) for origin in route.origins)]
        if kept != entries:
            variables[name] = ",".join(kept)
            # Only the relay still knows the entries that went, so it stands in for the proxy under every name.
            own = next(filter(None, map(route.variables.get, PROXY_NAMES)), "")
            variables |= {each: variables[taken] for each in PROXY_NAMES if own and route.variables.get(each) == own}
    return variables


def restoring_script(ours: Mapping[str, str], theirs: Mapping[str, str]) -> str:
    """A value that is no longer ours stays, since the client's sandbox sets its own."""
    lines = []
    for name, value in ours.items():
        restore = f"export {name}={quote(theirs[name])}" if name in theirs else f"unset {name}"
        lines.append(f'if [ "${{{name}-}}" = {quote(value)} ]; then {restore}; fi\n')
    return "".join(lines)


def env_file(restoring_path: str, theirs: Mapping[str, str], command_path: str | None) -> str:
    """For CLAUDE_ENV_FILE. The client puts its text on each command line, where all can see it, so it has no secret."""
    lines = [f"if [ -r {quote(restoring_path)} ]; then . {quote(restoring_path)}; fi"]
    if own_file := theirs.get("CLAUDE_ENV_FILE"):
        lines.append(f'if [ -r {quote(own_file)} ]; then eval "$(cat {quote(own_file)})"; fi')
    if command_path:
        lines.append(f'export PATH={quote(command_path)}:"$PATH"')
    return "\n".join([*lines, "true\n"])
