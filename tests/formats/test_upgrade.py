"""`v1-hooks/` holds the hook entries that the first release wrote, with its paths left open."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import guard
from tests.support.job import STREAM, prompts
from tests.support.records import FLOOR, GUARD

ROOT = Path(guard.__file__).parents[1]
POLICY = f'floor = "{FLOOR}"\npipeline = "blog"\nartifacts = ["draft.md"]\n'


def assert_guards(job, tool=GUARD):
    job.script = job.swapped
    job.call(job.claude("write", "--model", FLOOR))
    assert job.author() is None
    job.script = job.write_draft
    job.call(job.claude("--model", FLOOR, *STREAM), prompts("/model haiku", "write"))
    assert (job.author(), job.verify(), job.verdicts()) == (FLOOR, 0, ["below_floor", "approved"])
    assert ([each["hook"] for each in job.journal("denial")], job.journal("error")) == (
        ["PreToolUse", "PreModelSwitch"],
        [],
    )
    done = job.call([tool, "doctor", "--claude", job.client])
    assert (done.returncode, "fired on the real client" in " ".join(done.stdout.split())) == (0, True), done.stdout


@pytest.mark.parametrize("name", ["settings.json", "settings.local.json"])
def test_hooks_that_the_first_release_installed_still_guard_and_can_be_removed(job, name):
    paths = {"PYTHON": sys.executable, "PACKAGE": ROOT, "LIBRARIES": sysconfig.get_path("purelib"), "ROOT": job.root}
    entries = (Path(__file__).with_name("v1-hooks") / name).read_text()
    for key, path in paths.items():
        entries = entries.replace(f"@{key}@", str(path))
    settings = job.put(f".claude/{name}", entries)
    job.put("model-floor.toml", POLICY)
    job.env["PATH"] += f":{Path(GUARD).parent}"
    assert_guards(job)
    job.guard("uninstall", "--scope", "local" if "local" in name else "project")
    assert settings.read_text().strip() == "{}"


def test_installed_hooks_and_run_work_on_conda_forges_newest_python(newest_job):
    job, python = newest_job, ROOT / ".programs/newest-python/bin/python"
    if not python.exists():
        pytest.skip("it needs conda-forge's Python 3.14, which .ci/install-programs installs")
    subprocess.run([python, "-m", "venv", job.root / "venv"], check=True)
    pip = [job.root / "venv/bin/pip", "install", "--quiet", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--require-hashes", "--requirement", ROOT / "requirements.lock"], check=True)
    subprocess.run([*pip, ROOT], check=True)
    tool = job.root / "venv/bin/model-floor"
    job.put("model-floor.toml", POLICY)
    assert job.call([tool, "install"]).returncode == 0
    assert_guards(job, tool)
    job.draft.unlink()
    done = job.call([tool, "run", "--", *job.claude("write", "--model", FLOOR)])
    assert (done.returncode, job.journal("seal")[-1]["witness"]) == (0, "relay"), done.stderr
