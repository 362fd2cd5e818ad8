"""The API's end of the process that draws reports.

Matplotlib holds the interpreter's lock for a good part of a second a page, which in the API's own
process would slow every other request. The two exchange lines of JSON over the child's standard streams.
"""

import subprocess
import sys
from typing import Literal

import anyio
from pydantic import BaseModel

from postfit_core.problems import Problem, Unavailable


class Order(BaseModel):
    page: Literal["fit", "comparison"]
    owner: str
    id: str


class Reply(BaseModel):
    html: str = ""
    problem: Problem | None = None


class Renderer:
    """Starts its process on the first order, and again if it has died."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._turns = anyio.CapacityLimiter(1)  # those who wait for it hold no thread

    async def render(self, order: Order) -> Reply:
        return await anyio.to_thread.run_sync(self._exchange, order, limiter=self._turns)

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()

    def _exchange(self, order: Order) -> Reply:
        # The second try is for a process that died while it was idle.
        for _ in range(2):
            if self._process is None:
                command = [sys.executable, "-P", "-m", "postfit_api.report.process"]
                self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            orders, replies = self._process.stdin, self._process.stdout
            assert orders is not None and replies is not None
            try:
                orders.write(order.model_dump_json().encode() + b"\n")
                orders.flush()
                return Reply.model_validate_json(replies.readline())
            except (OSError, ValueError):
                self.close()
        raise Unavailable("The process that draws reports stopped, perhaps for want of memory. Try again.")
