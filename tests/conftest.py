import pytest

from tests.projects import Project


@pytest.fixture(autouse=True)
def _off_github(monkeypatch):
    """Or the failures that tests provoke would be published as the job's own."""
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)


@pytest.fixture
def project(tmp_path):
    """An empty project in which real pytest processes can be run."""
    return Project(tmp_path / "project")
