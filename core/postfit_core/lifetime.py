"""Keeps a process from outliving the one that started it, even when that one is killed outright."""

import os
import signal
import threading
import time


def end_with_parent(parent_pid: int, signal_number: signal.Signals) -> None:
    """Send this process the signal once its parent is gone. The thread takes no lock, so forks are safe."""

    def watch() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.2)
        os.kill(os.getpid(), signal_number)

    threading.Thread(target=watch, name="parent", daemon=True).start()
