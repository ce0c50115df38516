"""From the real client to a webhook, through the exporter, Prometheus and Alertmanager."""

import json

import pytest

from tests.deploy.stack import monitoring
from tests.metrics.servers import exporter
from tests.support.job import in_turn
from tests.support.records import FLOOR, WEAK

RUN_BELOW_FLOOR = ("ModelFloorRunBelowFloor", "critical")


@pytest.fixture
def stack(job, tmp_path):
    flags = ["--state-dir", job.state, "--cache-dir", tmp_path / "cache"]
    with exporter(*flags) as address, monitoring(tmp_path, [address]) as started:
        yield started


def test_a_new_pipelines_first_switch_reaches_the_webhook_and_a_healthy_run_does_not(job, stack):
    def run(pipeline, script, *arguments, floor=FLOOR, options=()):
        job.script = script
        job.draft.unlink(missing_ok=True)
        return job.run(
            "write", *arguments, policy=("--floor", floor, "--pipeline", pipeline), options=options
        ).returncode

    assert run("healthy", job.write_draft, "--model", FLOOR) == 0
    assert run("fallback", job.refusing(FLOOR), "--model", FLOOR) == 3
    assert run("fallback-within", job.refusing(FLOOR), "--model", FLOOR, floor="opus") == 0
    assert run("resume", job.write_draft, "--resume", job.earlier_session("haiku")) == 3
    assert run("resume-within", job.write_draft, "--resume", job.earlier_session("haiku"), floor="haiku") == 0
    assert run("silent", job.swapped, "--model", FLOOR) == 3
    for witness in ("auto", "transcript"):
        options = ("--witness", witness, "--retries", "1", "--retry-wait", "1")
        assert (
            run(
                f"recovered-{witness}",
                in_turn(job.writing(model=WEAK), then=job.write_draft),
                "--model",
                FLOOR,
                options=options,
            )
            == 0
        )
    assert run("silent", job.write_draft, "--model", FLOOR) == 0
    assert run("healthy", job.write_draft, "--model", FLOOR) == 0

    stack.expect_alerts("fallback", ("ModelFloorFallback", "warning"), RUN_BELOW_FLOOR)
    stack.expect_alerts("fallback-within", ("ModelFloorFallback", "warning"))
    stack.expect_alerts("resume", ("ModelFloorResumeSwitch", "warning"), RUN_BELOW_FLOOR)
    stack.expect_alerts("silent", ("ModelFloorSilentSwitch", "warning"), RUN_BELOW_FLOOR)
    (advice,) = stack.advice("silent")
    assert json.loads(job.guard(*advice.split(), "--format", "json").stdout)["verdict"] == "below_floor"
    stack.expect_alerts("recovered-auto", ("ModelFloorSilentSwitch", "warning"))
    stack.expect_alerts("recovered-transcript", ("ModelFloorSilentSwitch", "warning"))
    stack.expect_alerts("resume-within")
    stack.expect_alerts("healthy")
    counted = stack.query("model_floor_switches_total > 0")
    assert {(series["metric"]["pipeline"], series["metric"]["source"], series["value"][1]) for series in counted} == {
        ("fallback", "auto", "1"),
        ("fallback-within", "auto", "1"),
        ("resume", "resume", "1"),
        ("resume-within", "resume", "1"),
        ("silent", "silent", "1"),
        ("recovered-auto", "silent", "1"),
        ("recovered-transcript", "silent", "1"),
    }
