"""Start, wait for and stop real processes in tests."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

FGSWEEP = [sys.executable, "-m", "fgsweep"]
LOOPBACK = "127.0.0.1"


def wait_until(predicate, timeout_s=90):
    """Poll `predicate` and return its first truthy value."""
    deadline = time.monotonic() + timeout_s
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"the predicate was still false after {timeout_s} s"
        time.sleep(0.05)
    return value


def build_environment(**variables):
    """Return this process's environment without fgsweep, Dask and S3 variables, plus `variables`."""
    # Without cached bytecode, which an installed package has, every process would first compile fgsweep.
    prefixes = ("FGSWEEP_", "DASK_", "AWS_", "PYTHONDONTWRITEBYTECODE")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
    return inherited | {name: str(value) for name, value in variables.items()}


def skip_unless_ci(reason):
    """Skip the test, or fail it in CI, where every dependency must be present."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def find_executable(name):
    """Return the path of `name`, also searching Debian's PostgreSQL directories."""
    directories = [Path(sys.executable).parent, os.environ["PATH"], *Path("/usr/lib/postgresql").glob("*/bin")]
    return shutil.which(name, path=os.pathsep.join(map(str, directories))) or skip_unless_ci(f"{name} is not installed")


def find_free_ports(count):
    with ExitStack() as sockets:
        return [sockets.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Process:
    """A restartable subprocess. `options` are passed to `Popen`."""

    stop_signal = signal.SIGTERM

    def __init__(self, command, log, environment, **options):
        self.command, self.log, self.environment, self.options = command, log, environment, options
        self.process = None

    def start(self):
        self.launch()
        try:
            wait_until(lambda: self.assert_running() and self.is_ready())
        except BaseException:
            self.stop(signal.SIGKILL)
            raise
        return self

    def launch(self):
        with self.log.open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            command = list(map(str, self.command))
            self.process = subprocess.Popen(command, env=self.environment, **streams, **self.options)

    def is_ready(self):
        return True

    def stop(self, signal_number=None):
        """Send the signal, wait for the process, and return its exit code."""
        self.process.send_signal(signal_number or self.stop_signal)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()

    def list_process_tree(self):
        """Return the process and all its descendants."""
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def assert_running(self):
        assert self.process.poll() is None, self.log.read_text()
        return True

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
