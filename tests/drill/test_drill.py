import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_drill_shows_each_leak_without_the_guard_and_none_with_it(job):
    job.put("model-floor.toml", 'floor = "sonnet-5"\nartifacts = ["real.md"]')
    done = job.guard("drill", "--claude", job.client, "--keep", "kept")
    assert (done.returncode, done.stdout.count("claude-haiku-4-5, exit 0")) == (0, 7), done.stdout + done.stderr
    assert sorted(path.name for path in job.work.iterdir()) == ["kept", "model-floor.toml"]
    assert not job.state.exists()


def test_the_drill_fails_when_something_gets_through(newest_job):
    done = newest_job.guard("drill", "--floor", "opus-5", "--mode", "observe")
    assert (done.returncode, "7 of 8 failed" in done.stdout) == (1, True)


@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_installed_elsewhere_in_a_path_with_a_space(newest_job, source):
    """The dependencies are linked from this environment, which saves downloading them again."""
    root, project = newest_job.root, newest_job.root / "project"
    shutil.copytree(ROOT / "guard", project / "guard", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, project)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", root, project], check=True)
        package = next(root.glob("*.whl"))
    else:
        commit = "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm s"
        subprocess.run(["sh", "-c", commit], cwd=project, check=True)
        package = f"git+{project.as_uri()}"
    venv = root / "my tools"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    subprocess.run([*pip, "--python", venv / "bin/python", "install", "--no-deps", package], check=True)
    (packages,) = venv.glob("lib/*/site-packages")
    for dependency in Path(sysconfig.get_path("purelib")).iterdir():
        if "model_floor" not in dependency.name:
            (packages / dependency.name).symlink_to(dependency)
    done = newest_job.call([venv / "bin/model-floor", "drill"])
    assert (done.returncode, "Passed" in done.stdout) == (0, True), done.stdout + done.stderr
