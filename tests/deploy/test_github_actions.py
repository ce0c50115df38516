import yaml

from tests.deploy.sandbox import PROGRAMS
from tests.metrics.servers import ROOT, output_of, program, pushgateway, scrape

WORKFLOW = ROOT / "deploy/github-actions.yml"


def test_actionlint_accepts_the_workflow():
    output_of(program("actionlint"), WORKFLOW)


def test_the_job_pushes_the_fallback_of_a_run_that_failed(newest_job):
    job = newest_job
    job.script = job.refusing("claude-opus-5")
    definition = yaml.safe_load(WORKFLOW.read_text())["jobs"]["draft"]
    steps = {step.get("name"): step for step in definition["steps"]}
    path = ":".join([*(str(file.parent) for file in PROGRAMS.values()), job.env["PATH"]])
    with pushgateway() as address:
        job.env |= definition["env"] | {"PATH": path, "RUNNER_TEMP": str(job.root / "tmp")}
        assert job.call(["bash", "-ec", steps["Run"]["run"]]).returncode == 3
        assert steps["Push metrics"]["if"] == "always()"
        job.env["PUSHGATEWAY_URL"] = f"http://{address}"
        assert job.call(["bash", "-ec", steps["Push metrics"]["run"]]).returncode == 0
        metrics = scrape(address)
    assert metrics("switches_total", pipeline="blog", source="auto", floor="below") == 1
    assert metrics("expect_every_seconds") == 26 * 3600
