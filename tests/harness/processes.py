"""Starting, finding and stopping the processes of a test."""

import os
import random
import signal
import socket
import subprocess
import time
from contextlib import suppress

import psutil


def eventually(condition, seconds=30, what="the condition"):
    """Wait for the condition to return something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.03)
    return found


def free_port():
    """Below the range of outgoing connections, so that it stays free while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(15_000, 30_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Process:
    """A command in a process group of its own, with its output appended to a file."""

    def __init__(self, command, log, **options):
        self._command, self._log, self._options = [str(part) for part in command], log, options
        self.start()

    def start(self):
        with self._log.open("ab") as output:
            self.popen = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **self._options,
            )

    def family(self):
        parent = psutil.Process(self.popen.pid)
        return [parent, *parent.children(recursive=True)]

    def signal_group(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, number)

    def kill(self):
        self.signal_group(signal.SIGKILL)
        self.popen.wait()

    def terminate(self):
        """SIGTERM to the first process alone, as a container runtime sends it. Returns its exit code."""
        self.popen.terminate()
        return self.popen.wait(30)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
