"""Errors as callers see them (RFC 9457), whether in an HTTP answer or in a failed job."""

from typing import ClassVar

from pydantic import BaseModel, Field


class Problem(BaseModel):
    """What went wrong, and what to do about it."""

    type: str = Field(description="A stable name to branch on.", examples=["urn:postfit:invalid-request"])
    title: str = Field(description="The same in words.", examples=["Invalid request"])
    status: int = Field(description="The HTTP status.", examples=[422])
    detail: str = Field(
        description="The cause and the remedy.", examples=["No column `aeg`. Did you mean `age`?"]
    )

    @classmethod
    def titled(cls, title: str, status: int, detail: str) -> "Problem":
        name = title.lower().replace(" ", "-")
        # A message may quote the caller's text, which need not be valid Unicode.
        detail = detail.encode(errors="backslashreplace").decode()
        return cls(type=f"urn:postfit:{name}", title=title, status=status, detail=detail)


class ServiceError(Exception):
    """An error whose message is written for the caller."""

    status: ClassVar[int] = 500
    title: ClassVar[str] = "Internal error"
    headers: ClassVar[dict[str, str]] = {}

    @property
    def problem(self) -> Problem:
        return Problem.titled(self.title, self.status, str(self))


class Unauthorized(ServiceError):
    status, title = 401, "Unauthorized"
    headers: ClassVar[dict[str, str]] = {"WWW-Authenticate": "Bearer"}


class Forbidden(ServiceError):
    status, title = 403, "Forbidden"


class NotFound(ServiceError):
    status, title = 404, "Not found"


class Conflict(ServiceError):
    status, title = 409, "Conflict"


class TooLarge(ServiceError):
    status, title = 413, "Too large"


class UnsupportedMediaType(ServiceError):
    status, title = 415, "Unsupported media type"


class Invalid(ServiceError):
    status, title = 422, "Invalid request"


class OutOfTime(ServiceError):
    status, title = 422, "Out of time"


class OutOfMemory(ServiceError):
    status, title = 422, "Out of memory"


class QueueFull(ServiceError):
    status, title = 429, "Queue full"
    headers: ClassVar[dict[str, str]] = {"Retry-After": "5"}


class WorkerLost(ServiceError):
    title = "Worker lost"


class Unavailable(ServiceError):
    status, title = 503, "Unavailable"
    headers: ClassVar[dict[str, str]] = {"Retry-After": "2"}


class StorageFull(ServiceError):
    status, title = 507, "Storage full"
