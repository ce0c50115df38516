import importlib.util
import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.job import Job
from tests.support.session import Session

ROOT = Path(__file__).parent.parent
CLIENTS = {
    "2.1.251": ROOT / ".clients/oldest/claude_agent_sdk/_bundled/claude",
    "2.1.358": Path(importlib.util.find_spec("claude_agent_sdk").origin).parent / "_bundled/claude",
}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=CLIENTS)
def client(request):
    """The real client, once for each supported version. `scripts/test` installs both."""
    return str(CLIENTS[request.param])


@pytest.fixture
def job(client, tmp_path):
    with Job(client, tmp_path) as staged:
        yield staged


@pytest.fixture
def newest_job(tmp_path):
    """For what does not depend on the client's version."""
    with Job(str(CLIENTS["2.1.358"]), tmp_path) as staged:
        yield staged


@pytest.fixture
def session(tmp_path):
    return Session(tmp_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"nothing may be skipped in CI: {report.longrepr}"
    return report
