"""What these tests take from a registry. Each is fetched once, into .clients/, so that later runs need no network."""

import fcntl
import hashlib
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
TYPESCRIPT_SDK = "0.3.358"


def typescript_sdk():
    """Its module, without the optional packages that hold a client."""
    folder = ROOT / f".clients/typescript-{TYPESCRIPT_SDK}"
    options = ["--prefix", folder, "--omit=optional", "--omit=peer", "--ignore-scripts", "--no-audit", "--no-fund"]
    _once(folder, ["npm", "install", *options, f"@anthropic-ai/claude-agent-sdk@{TYPESCRIPT_SDK}"])
    return folder / "node_modules/@anthropic-ai/claude-agent-sdk/sdk.mjs"


def wheels():
    """A folder from which pip can build and install the project, at the lock's versions."""
    lock = (ROOT / "requirements.lock").read_text()
    folder = ROOT / f".clients/wheels-{hashlib.sha256(lock.encode()).hexdigest()[:8]}"
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder]
    _once(folder, [*download, "--no-deps", *re.findall(r"^[\w.-]+==[^\\\n]+", lock, re.M)], [*download, "hatchling"])
    return folder


def _once(folder, *commands):
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            for command in commands:
                subprocess.run(command, check=True, timeout=600)
            (folder / "complete").touch()
