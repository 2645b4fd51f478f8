import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--exit-if-skipped",
        type=int,
        metavar="CODE",
        help="exit with CODE, and not with 0, if a test could not run",
    )


def pytest_sessionfinish(session, exitstatus):
    """ctest sees a whole run of pytest as one test, which has passed only if all of it ran."""
    code = session.config.getoption("exit_if_skipped", None)
    skipped = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped")
    # A module that skips as it is imported leaves no test to collect.
    none_failed = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
    if code is not None and skipped and none_failed:
        session.exitstatus = code
