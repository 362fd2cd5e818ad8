"""The broker between machines: Celery's queues for tickets, and a channel for ended jobs."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from functools import cached_property
from typing import Any, TypeVar

import redis
import redis.asyncio
from celery import Celery
from kombu.exceptions import OperationalError
from redis.backoff import NoBackoff
from redis.retry import Retry

from postfit_core.brokers.base import RUN_NEXT_JOB, new_celery_app
from postfit_core.brokers.redis_address import RedisAddress
from postfit_core.job_states import Lane

log = logging.getLogger(__name__)
T = TypeVar("T")

_ENDED_CHANNEL = "postfit.ended"
# Without these, a frozen Redis holds a POST for half a minute.
_TIMEOUTS: dict[str, Any] = {"socket_timeout": 1.0, "socket_connect_timeout": 1.0}
_LISTENING: dict[str, Any] = {"socket_timeout": None, "socket_keepalive": True}
_REST_SECONDS = 2.0


def queue_name(lane: Lane) -> str:
    return f"postfit.{lane}"


class RedisBroker:
    def __init__(self, url: str) -> None:
        """Raises `ValueError` for a URL that cannot be used."""
        self._address = RedisAddress(url)
        self._client = redis.Redis(**_TIMEOUTS | self._address.options, retry=Retry(NoBackoff(), 0))
        self._resting_until = 0.0

    def celery_app(self) -> Celery:
        return new_celery_app(
            self._address.kombu_url,
            broker_use_ssl=self._address.tls or False,
            broker_transport_options={**_TIMEOUTS, "max_retries": 0},
            broker_connection_retry_on_startup=True,
            broker_connection_max_retries=None,
            worker_disable_prefetch=True,
        )

    @cached_property
    def _publisher(self) -> Celery:
        return self.celery_app()

    def send_tickets(self, lane: Lane, count: int = 1) -> None:
        for _ in range(count):
            self._try(
                lambda: self._publisher.send_task(RUN_NEXT_JOB, queue=queue_name(lane), ignore_result=True)
            )

    def count_tickets(self, lane: Lane) -> int | None:
        return self._try(lambda: self._client.llen(queue_name(lane)))

    def announce_end(self, job_id: str) -> None:
        self._try(lambda: self._client.publish(_ENDED_CHANNEL, job_id))

    async def ended_jobs(self) -> AsyncIterator[str]:
        while True:
            try:
                async with (
                    redis.asyncio.Redis(**self._address.options | _LISTENING) as client,
                    client.pubsub(ignore_subscribe_messages=True) as channel,
                ):
                    await channel.subscribe(_ENDED_CHANNEL)
                    async for message in channel.listen():
                        yield message["data"].decode()
            except (redis.RedisError, OSError):
                await asyncio.sleep(_REST_SECONDS)

    def _try(self, call: Callable[[], T]) -> T | None:
        """After a failure Redis is left alone for a while, so that few requests wait for a timeout."""
        if time.monotonic() < self._resting_until:
            return None
        try:
            return call()
        except (redis.RedisError, OperationalError, OSError) as error:
            log.warning("Redis cannot be reached", extra={"error": str(error)})
            self._resting_until = time.monotonic() + _REST_SECONDS
            return None
