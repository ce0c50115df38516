"""Commands run as another user in a file tree of their own, so that shipped paths work and the machine is untouched."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.metrics.servers import ROOT, call, program

CLIENT = Path(find_spec("claude_agent_sdk").origin).parent / "_bundled/claude"
PROGRAMS = {"model-floor": Path(sys.executable).parent / "model-floor", "claude": CLIENT}


def require_sandbox():
    if os.geteuid() != 0 or call(program("bwrap"), "--ro-bind", "/", "/", "--unshare-pid", "true").returncode != 0:
        pytest.skip("running as other users needs root, and the right to make namespaces")


def sandboxed(command, *, uid, gid, folder="/", readable=None, writable=None):
    """`readable` and `writable` map a path inside to one outside. The product is installed in /opt/model-floor."""
    shared = {"/usr", "/bin", "/lib", "/lib64", sys.base_prefix, sys.prefix, str(ROOT)}
    mounts = {path: ("--ro-bind-try", path) for path in shared}
    mounts |= {inside: ("--ro-bind", outside) for inside, outside in (readable or {}).items()}
    mounts |= {inside: ("--bind", outside) for inside, outside in (writable or {}).items()}
    mounts |= {f"/opt/model-floor/bin/{name}": ("--symlink", target) for name, target in PROGRAMS.items()}
    words = [program("bwrap"), "--unshare-pid", "--die-with-parent", "--proc", "/proc", "--dev", "/dev"]
    words += ["--perms", "1777", "--tmpfs", "/tmp"]
    for inside, (option, outside) in sorted(mounts.items()):
        for parent in reversed(Path(inside).parents[:-1]):
            words += ["--dir", parent]  # or it would be made for root alone
        words += [option, outside, inside]
    user = [program("setpriv"), f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "--no-new-privs"]
    return [*words, "--dir", folder, "--chdir", folder, *user, *command]
