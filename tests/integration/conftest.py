"""Fixtures for the tests that start the real daemon."""

import signal

import pytest

pytest.register_assert_rewrite("client", "python_module", "sloppy", "supervisor")

from plain_host import PlainHost  # noqa: E402
from sloppy import open_way  # noqa: E402
from supervisor import Supervisor  # noqa: E402

# A shell ignores it for a job in the background, and our children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def unstarted():
    """A supervisor's folder, for tests that fill the catalog first or choose how it starts."""
    with Supervisor() as supervisor:
        yield supervisor


@pytest.fixture
def supervisor(unstarted):
    return unstarted.start()


@pytest.fixture
def way(request):
    """For the marks of sloppy.py."""
    with open_way(request.param) as opened:
        yield opened


@pytest.fixture
def host(tmp_path):
    """A host written from the contract, for running a worker without meshvisord."""
    with PlainHost(tmp_path) as started:
        yield started


@pytest.fixture(params=["plain", "probe"])
def worker(request):
    """Runs the test with the worker written from the contract, and with the one on our SDK."""
    return request.param
