import pytest


@pytest.fixture
def job(newest_job):
    """The oldest client has no relay."""
    return newest_job
