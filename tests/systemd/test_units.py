import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from guard.drill.scripted_api import Answer, text, tool
from tests.deploy.sandbox import PROGRAMS, require_sandbox
from tests.metrics.servers import call, eventually, free_address, get, output_of, program, running, scrape
from tests.support.job import in_turn
from tests.support.records import WEAK
from tests.systemd.host import UNITS, Host, settings_of

PIPELINE = "model-floor@.service"
EXPORTER = "model-floor-exporter.service"


@pytest.fixture
def host(tmp_path):
    require_sandbox()
    return Host(tmp_path / "host")


@contextmanager
def exporter_service(host):
    address = free_address()
    with host.unit(EXPORTER) as (words, options):
        on_a_free_port = (address if word == "127.0.0.1:9793" else word for word in words)
        with running(*on_a_free_port, **options):
            eventually(lambda: get(f"http://{address}/healthz"))
            yield address


def test_systemd_finds_no_fault(tmp_path):
    for unit in UNITS.glob("model-floor*"):
        # It checks that the command exists.
        installed = unit.read_text().replace("/opt/model-floor/bin/model-floor", str(PROGRAMS["model-floor"]))
        (tmp_path / unit.name).write_text(installed)
    # Without this option a misspelled key is only a warning.
    result = call(program("systemd-analyze"), "verify", "--recursive-errors=no", *tmp_path.iterdir())
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


@pytest.mark.parametrize(("unit", "tenths"), [(EXPORTER, 20), (PIPELINE, 50)])
def test_exposure_is_within_its_limit(unit, tenths):
    output_of(program("systemd-analyze"), "security", "--offline=true", f"--threshold={tenths}", UNITS / unit)


def test_the_exporters_user_counts_every_pipeline_and_can_read_nothing_else(newest_job, host):
    job = newest_job
    weak_answer = Answer([text("to be withheld")], WEAK)
    for name, script, status in [("blog", job.write_draft, 0), ("news", lambda _: weak_answer, 3)]:
        host.add_pipeline(name, job.env)
        job.script, job.draft = script, Path(f"/srv/model-floor/{name}/drafts/post.md")
        with host.unit(PIPELINE, name) as (words, options):
            result = call(*words, **options)
        assert result.returncode == status, result.stderr
    assert job.api.requests[0].mentions("today's post")
    assert host.path("/srv/model-floor/blog/drafts/post.md.models.jsonl").exists()
    assert list(host.path("/var/lib/model-floor/withheld").iterdir())

    with exporter_service(host) as address:
        metrics = scrape(address)
    assert metrics("runs_total", pipeline="blog", verdict="approved") == 1
    assert metrics("runs_total", pipeline="news", verdict="below_floor") == 1
    assert metrics("unreadable_files") == 0

    # Each file by its name, since a folder that can't be listed may still let one through.
    files = [f"/{path.relative_to(host.root)}" for path in host.root.rglob("*") if path.is_file()]
    probe = ["/bin/sh", "-c", 'for file; do if [ -r "$file" ]; then echo "$file"; fi; done', "sh", *files]
    with host.unit(EXPORTER, command=probe) as (words, options):
        folders = {str(Path(file).parent) for file in output_of(*words, **options).splitlines()}
    journals = {f"/var/lib/model-floor/journal/{name}" for name in ("blog", "news")}
    assert folders == {"/etc", "/var/cache/model-floor", *journals}


def test_the_agent_can_run_commands_though_its_user_has_no_login_shell(newest_job, host):
    job = newest_job
    job.script = in_turn(Answer([tool("Bash", command="touch made")]))
    host.add_pipeline("blog", job.env)
    with host.unit(PIPELINE, "blog") as (words, options):
        assert options["env"]["SHELL"].endswith("nologin")
        output_of(*words, **options)
    assert host.path("/srv/model-floor/blog/made").exists()


def test_a_command_that_runs_out_of_memory_does_not_stop_the_run():
    assert settings_of(PIPELINE)["OOMPolicy"] == "continue"


def test_the_exporters_user_tells_a_living_run_from_a_killed_one(newest_job, host):
    job = newest_job
    released = threading.Event()
    job.script = lambda request: released.wait() and job.write_draft(request)
    host.add_pipeline("blog", job.env)
    with exporter_service(host) as address, ExitStack() as afterwards:
        afterwards.callback(released.set)  # no sooner, or a run that is slow to die could still finish
        with host.unit(PIPELINE, "blog") as (words, options), running(*words, **options):
            eventually(lambda: job.api.requests)
            metrics = scrape(address)
            assert metrics("last_start_timestamp_seconds") > metrics("runs_total") == metrics("unreadable_files") == 0
        eventually(lambda: scrape(address)("runs_total", verdict="unverified") == 1)
