"""A request's body, received within the memory budget."""

import io

from anyio import CapacityLimiter
from fastapi import Request

from postfit_api.uploads.memory import Reservation

# Tables are read in threads of their own, so that a burst of them leaves the shared ones to other requests.
READERS = CapacityLimiter(4)
# A body up to this size is outside the budget, so that large uploads cannot shut out ordinary requests.
SMALL_BODY_BYTES = 256 * 1024


async def receive_body(request: Request, memory: Reservation) -> bytes:
    memory.check_could_reserve(int(request.headers.get("content-length", 0)))
    # `request.body()` would hold the body twice, and join it in one step that stalls other requests.
    body = io.BytesIO()
    async for chunk in request.stream():
        # As it arrives, so that a slow sender cannot hold more than it has sent.
        if (size := body.tell() + len(chunk)) > SMALL_BODY_BYTES:
            memory.reserve("body", size, wait=False)
        body.write(chunk)
    return body.getvalue()
