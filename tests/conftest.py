import contextlib
import functools
import gc
import os
import signal
import sys

import pytest

pytest.register_assert_rewrite("support")

from support import teardown  # noqa: E402
from support.daemon import Daemon  # noqa: E402
from support.node import Node  # noqa: E402
from support.preloaded import Preloaded  # noqa: E402
from support.process import Process  # noqa: E402
from support.sandbox import Sandbox  # noqa: E402

# Collected only when named, as `make test-vm` and `make test-wide` do.
collect_ignore = ["vm", "wide"]
# A shell starts a background job with SIGINT ignored, and what the tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Thousands of collected tests are many objects, which each collection would go through again.
gc.set_threshold(50_000)


def require_root():
    if os.geteuid() != 0:
        pytest.skip("needs root, for namespaces, mounts and cgroups")


def pytest_runtest_setup(item):
    if item.get_closest_marker("privileged"):
        require_root()


def forbid_skip(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("SHMGUARD_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"SHMGUARD_NO_SKIPS is set. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return forbid_skip((yield))


def factory(host_class):
    require_root()
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(host_class(*arguments, **options))


@pytest.fixture
def make_node():
    yield from factory(Node)


@pytest.fixture(scope="session")
def preloaded():
    """Made when it is first called."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda: Preloaded(stack.enter_context(Sandbox())))


@pytest.fixture
def make_sandbox(preloaded):
    yield from factory(functools.partial(Sandbox, preloaded=preloaded))


@pytest.fixture
def node(make_node):
    return make_node()


@pytest.fixture
def sandbox(make_sandbox):
    return make_sandbox()


@pytest.fixture(params=["fanotify", "inotify"])
def backend(request):
    return request.param


@pytest.fixture
def daemon(sandbox, backend):
    """A daemon in `sandbox`. A test that takes it runs once for each back end."""
    return Daemon(sandbox, backend=backend)


@pytest.fixture(scope="module")
def teardown_library(tmp_path_factory):
    return teardown.build(tmp_path_factory.mktemp("teardown"))


@pytest.fixture
def start_exits(tmp_path, teardown_library):
    """Starts jobs/exits.py in one of its modes, and waits for a line from it."""
    started = []

    def start(mode, *arguments, until, env=None):
        segment = tmp_path / "segment"
        command = [sys.executable, teardown.JOB, segment, mode, teardown_library, *arguments]
        started.append(Process(command, directory=tmp_path, env=env))
        started[-1].wait_for_output(until)
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.close_stdin()
