"""A file tree set up by systemd's own tools, in which a unit's command runs as the unit says. No systemd runs it."""

import os
import shlex
import shutil
from collections import defaultdict
from contextlib import contextmanager

from tests.deploy.sandbox import sandboxed
from tests.metrics.servers import ROOT, output_of, program

UNITS = ROOT / "systemd"


def settings_of(unit, instance=""):
    settings = defaultdict(str)
    for line in (UNITS / unit).read_text().replace("%i", instance).splitlines():
        key, equals, value = line.partition("=")
        if equals and not line.startswith("#"):
            settings[key] = f"{settings[key]} {value}".strip()
    return settings


class Host:
    def __init__(self, root):
        self.root = root
        (root / "etc").mkdir(parents=True)
        output_of(program("systemd-sysusers"), f"--root={root}", UNITS / "sysusers.conf")
        output_of(program("systemd-tmpfiles"), f"--root={root}", "--create", UNITS / "tmpfiles.conf")
        accounts = [line.split(":") for line in (root / "etc/passwd").read_text().splitlines()]
        self.logins = {name: {"USER": name, "HOME": home, "SHELL": shell} for name, *_, home, shell in accounts}
        self.users = {fields[0]: (int(fields[2]), int(fields[3])) for fields in accounts}

    def path(self, inside):
        return self.root / inside.lstrip("/")

    def own_folder(self, inside, user, mode):
        self.path(inside).mkdir(parents=True, exist_ok=True)
        self.path(inside).chmod(mode)
        os.chown(self.path(inside), *self.users[user])

    def add_pipeline(self, name, variables):
        """The steps in docs/deploy.md."""
        self.own_folder(f"/srv/model-floor/{name}", "model-floor", 0o750)
        shutil.copy(UNITS / "example/model-floor.toml", self.path(f"/srv/model-floor/{name}"))
        shutil.copy(UNITS / "example/blog.prompt", self.path(f"/etc/model-floor/{name}.prompt"))
        self.path(f"/etc/model-floor/{name}.prompt").chmod(0o600)
        added = "".join(
            f"{key}={value}\n" for key, value in variables.items() if key.startswith(("ANTHROPIC", "CLAUDE"))
        )
        self.path(f"/etc/model-floor/{name}.env").write_text((UNITS / "example/blog.env").read_text() + added)

    @contextmanager
    def unit(self, unit, instance="", command=None):
        """The words and the options that start the unit's command, or another in its place."""
        settings = settings_of(unit, instance)
        writable = settings["ReadWritePaths"].split()
        for kind, parent in [("StateDirectory", "/var/lib"), ("CacheDirectory", "/var/cache")]:
            if settings[kind]:
                writable.append(f"{parent}/{settings[kind]}")
                self.own_folder(writable[-1], settings["User"], int(settings[f"{kind}Mode"], 8))
        assignments = shlex.split(settings["Environment"])
        if settings["EnvironmentFile"]:
            assignments += self.path(settings["EnvironmentFile"]).read_text().splitlines()
        own = dict(line.split("=", 1) for line in assignments if not line.startswith("#"))
        variables = self.logins[settings["User"]] | own
        words = []
        for word in shlex.split(settings["ExecStart"]):
            words += shlex.split(variables[word[1:]]) if word.startswith("$") else [word]
        uid, gid = self.users[settings["User"]]
        readable = ["/etc", "/srv", "/var", *settings["ReadOnlyPaths"].split()]
        options = {"env": variables, "umask": int(settings["UMask"], 8)}
        source = settings["StandardInput"].removeprefix("file:")
        inside = sandboxed(
            command or words,
            uid=uid,
            gid=gid,
            folder=settings["WorkingDirectory"] or "/",
            readable={path: self.path(path) for path in readable},
            writable={path: self.path(path) for path in writable},
        )
        with open(self.path(source) if source else os.devnull) as stdin:
            yield inside, options | {"stdin": stdin}
