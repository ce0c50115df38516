"""Errors whose message is meant for the user."""


class GuardError(Exception):
    """Something the user can put right. The message names the cause and the remedy."""


class UsageError(GuardError):
    """Bad arguments or configuration: exit 2."""


class EvidenceError(GuardError):
    """Evidence is missing or damaged. The message holds no path, so it may go into a record."""


def describe(error: BaseException) -> str:
    """One line for a person."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) if isinstance(error, GuardError) else f"{type(error).__name__}: {error}"


def describe_for_record(error: BaseException) -> str:
    """The same without paths or content, which a sidecar must not hold."""
    if isinstance(error, EvidenceError):
        return str(error)
    if isinstance(error, UsageError):
        return "bad policy or arguments"
    return getattr(error, "strerror", None) or type(error).__name__
