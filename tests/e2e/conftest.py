import pytest
from driving import Driver


@pytest.fixture
def driver(tmp_path):
    return Driver(tmp_path)


@pytest.fixture(scope="module")
def module_driver(tmp_path_factory):
    """For results that several tests read: starting an interpreter takes seconds."""
    return Driver(tmp_path_factory.mktemp("module"))
