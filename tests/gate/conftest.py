import pytest

from tests.gate.suite import Suite


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path)
