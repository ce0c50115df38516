import pytest

from tests.jobs.scripting import with_commands


@pytest.fixture
def job(job):
    return with_commands(job)


@pytest.fixture
def newest_job(newest_job):
    return with_commands(newest_job)
