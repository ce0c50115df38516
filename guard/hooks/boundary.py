"""The stub, which is all that a hook runs. It hands the payload to the guard process, and fails closed.

Its start-up is what each call waits for, so it alone uses built-in modules in place of the usual ones.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import posix
import sys

RUN_VARIABLE = "MODEL_FLOOR_RUN"  # the socket of the `run` around this client, for installed hooks to join
NOT_THIS_RUN = 71  # a status: the hook needs a run of its own. With it comes this run's ID, if it observes the client
SILENCE = 20  # seconds; a guard process that is still at work says so every second

_LEFT_TO_THE_SHELL = 70
_LARGEST_PAYLOAD = (64 << 20) + 1
_FATAL_SIGNALS = ("SIGALRM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU")

Outcome = tuple[int, bytes, bytes]  # the status, standard output and standard error


class StubError(Exception):
    pass


def main(words: list[str]) -> None:
    refusal = 0 if "--mode observe" in " ".join(words).replace("=", " ") else 2
    # A registered command has a shell around it, which blocks and leaves a trace when this can't.
    has_shell = "--scope" in words
    status = _LEFT_TO_THE_SHELL if has_shell else refusal
    payload, stdout, stderr = b"", b"", b"model-floor: the guard can't be loaded"
    try:
        try:
            # The client's SIGTERM cancels a call, in healthy runs too, so it is no failure.
            _signal.signal(_signal.SIGTERM, lambda *_: posix._exit(refusal))
            for name in _FATAL_SIGNALS:
                _signal.signal(getattr(_signal, name), _interrupt)
            _signal.alarm(SILENCE)
            payload = sys.stdin.buffer.read(_LARGEST_PAYLOAD)
            if b'"hook_event_name"' in payload and not (b'"PreToolUse"' in payload or b'"PreModelSwitch"' in payload):
                status = status if has_shell else 0  # after a Stop hook, 2 would send the agent round again
            status, stdout, stderr = _ask_the_guard(words, payload)
        except Exception as error:
            stderr = f"model-floor: no answer from the guard process: {error}".encode(errors="replace")
            if "--run" not in words:
                _signal.alarm(5)
                from guard.hooks.failure import stub_failed

                status, stdout, stderr = stub_failed(words, payload, error)
    finally:
        _leave(status, stdout, stderr)


def _ask_the_guard(words: list[str], payload: bytes) -> Outcome:
    if "--run" in words:
        return ask(connect(words[words.index("--run") + 1]), words, payload)
    if connection := _connect_if_there(_variable(RUN_VARIABLE)):
        outcome = ask(connection, words, payload)
        if outcome[0] != NOT_THIS_RUN:
            return outcome
        words = [*words, "--observer", outcome[1].decode()]
    path = f"{socket_folder()}/{_client_name()}"
    if not (connection := _connect_if_there(path)):
        from guard.hooks.launch import start_guard

        connection = start_guard(path)
    return ask(connection, words, payload)


def socket_folder() -> str:
    temporary = _variable("TMPDIR")
    is_usable = temporary.startswith("/") and len(temporary) < 50 and posix.access(temporary, posix.W_OK)
    return f"{temporary if is_usable else '/tmp'}/model-floor-{posix.getuid()}"  # a socket's path holds 100 bytes


def check_private(folder: str) -> None:
    facts = posix.lstat(folder)
    if facts.st_uid != posix.getuid() or facts.st_mode & 0o077:
        raise StubError(f"{folder} is open to other users. Remove it, or set TMPDIR")


def connect(path: str) -> _socket.socket:
    check_private(path.rpartition("/")[0])
    connection = _socket.socket(_socket.AF_UNIX)
    connection.connect(path)
    return connection


def ask(connection: _socket.socket, words: list[str], payload: bytes) -> Outcome:
    """The request is its length and then fields with NULs between. So is the reply, after any number of newlines."""
    variables = [name + b"=" + value for name, value in posix.environ.items()]
    texts = [text.encode(sys.getfilesystemencoding(), "surrogateescape") for text in (working_folder(), *words)]
    head = b"\0".join([b"%d" % len(words), b"%d" % len(variables), *texts, *variables, b""])
    connection.sendall(b"%010d" % (len(head) + len(payload)) + head + payload)
    received = b""
    while data := connection.recv(1 << 16):
        received += data
        _signal.alarm(SILENCE)
    _signal.alarm(0)
    fields = received.lstrip(b"\n").split(b"\0")
    if len(fields) != 4:
        raise StubError("it ended before it had answered")
    return int(fields[0]), fields[1], fields[2]


def _connect_if_there(path: str) -> _socket.socket | None:
    try:
        return connect(path) if path else None
    except (FileNotFoundError, ConnectionRefusedError):
        return None


def _client_name() -> str:
    """The same for all hooks of one client. Containers may share a folder, and repeat each other's process IDs."""
    pid = _variable("CLAUDE_PID")
    if not pid.isdigit():  # no client is behind this payload
        places = (_variable(name) for name in ("HOME", "MODEL_FLOOR_STATE_DIR"))
        return f"none-{int.from_bytes(ascii(tuple(places)).encode()) % (2**61 - 1):x}"
    return f"{posix.stat('/proc/self/ns/pid').st_ino}-{pid}" if posix.access("/proc/self/ns/pid", 0) else pid


def _variable(name: str) -> str:
    return posix.environ.get(name.encode(), b"").decode(sys.getfilesystemencoding(), "surrogateescape")


def working_folder() -> str:
    try:
        return posix.getcwd()
    except FileNotFoundError:  # the agent has removed it
        return "/"


def _interrupt(number: int, _: object) -> None:
    raise StubError("its deadline passed" if number == _signal.SIGALRM else f"the hook received signal {number}")


def _leave(status: int, stdout: bytes, stderr: bytes) -> None:
    """Without the interpreter's shutdown, which is slow and could change the status."""
    try:
        for descriptor, text in ((1, stdout), (2, stderr)):
            if text:
                posix.write(descriptor, text + b"\n")
    finally:
        posix._exit(status)
