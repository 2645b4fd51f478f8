import sys

import pytest
from driving import Driver


@pytest.fixture
def driver(tmp_path):
    return Driver(tmp_path)


@pytest.fixture
def cold_driver(tmp_path):
    """For tests of how the command's own processes start and end. Each run imports torch twice."""
    return Driver(tmp_path, sys.executable)


@pytest.fixture(scope="module")
def module_driver(tmp_path_factory):
    """For results that several tests read."""
    return Driver(tmp_path_factory.mktemp("module"))
