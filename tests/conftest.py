import os
import sys
from pathlib import Path

import hypothesis
import pytest

hypothesis.settings.register_profile("seeded", deadline=None, derandomize=True, database=None)
hypothesis.settings.register_profile("thorough", deadline=None, max_examples=5000)
hypothesis.settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))

# The tests start this environment's programs, and keep MPI on the loopback.
os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
os.environ.update(HYDRA_IFACE="lo", FI_TCP_IFACE="lo", FI_SOCKETS_IFACE="lo", UCX_NET_DEVICES="lo")
os.environ.update(OMPI_MCA_btl="self,vader", OMPI_MCA_oob_tcp_if_include="lo")
# With more ranks than cores, a rank that waits must let the others run.
os.environ.update(MPIR_CVAR_ENABLE_HEAVY_YIELD="1", OMPI_MCA_mpi_yield_when_idle="1")
os.environ.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow or long")
    parser.addoption(
        "--list-skipped",
        type=Path,
        metavar="FILE",
        help="write the tests that were skipped there; `pytest @FILE` runs them",
    )


def pytest_runtest_setup(item):
    is_slow = item.get_closest_marker("slow") or item.get_closest_marker("long")
    if is_slow and not item.config.getoption("--slow"):
        pytest.skip("slow; `make test ARGS=--slow` runs it")


def pytest_terminal_summary(terminalreporter, config):
    if path := config.getoption("--list-skipped"):
        skipped = (report.nodeid for report in terminalreporter.stats.get("skipped", []))
        path.write_text("".join(f"{test}\n" for test in dict.fromkeys(skipped)))


def pytest_collection_modifyitems(items):
    """The tests that run workflows go first, so that short ones fill the end."""
    items.sort(key=lambda item: not {"audit", "examples"} & set(item.path.parts[-3:]))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI a skipped test is a failed one, unless it needs a real GPU."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report
