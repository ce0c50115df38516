import os

import pytest
from hypothesis import settings

from tests.support.job import Job
from tests.support.records import CLIENTS
from tests.support.session import Session

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=CLIENTS)
def client(request):
    """The real client, once for each supported version. `scripts/test` installs both."""
    return CLIENTS[request.param]


@pytest.fixture
def job(client, tmp_path):
    """Under `run`, the newest client's witness is the relay, and the oldest's is the transcript."""
    with Job(client, tmp_path) as staged:
        yield staged


@pytest.fixture
def transcript_job(job):
    job.env["MODEL_FLOOR_WITNESS"] = "transcript"
    return job


@pytest.fixture(params=[("2.1.251", "auto"), ("2.1.358", "auto"), ("2.1.358", "transcript")], ids="-".join)
def any_witness_job(request, tmp_path):
    version, witness = request.param
    with Job(CLIENTS[version], tmp_path) as staged:
        staged.env |= {"MODEL_FLOOR_WITNESS": witness} if witness != "auto" else {}
        yield staged


@pytest.fixture
def newest_job(tmp_path):
    """For what does not depend on the client's version."""
    with Job(CLIENTS["2.1.358"], tmp_path) as staged:
        yield staged


@pytest.fixture
def session(tmp_path):
    staged = Session(tmp_path)
    yield staged
    staged.client.kill()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"nothing may be skipped in CI: {report.longrepr}"
    return report
