import pytest

from tests.repository.project import Project


@pytest.fixture
def project(tmp_path):
    with Project.environment(tmp_path):
        yield Project(tmp_path)
