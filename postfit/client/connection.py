"""HTTP calls with safe retries, and waiting for jobs."""

import io
import math
import random
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import httpx
import orjson

from postfit.client.errors import JobFailed, PostfitError, Unreachable

Json = dict[str, Any]

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_REFUSED_FOR_NOW = (429, 503)
_LOST_BY_A_PROXY = (502, 504)
# A service that has never answered is more likely absent than restarting.
_FIRST_CONTACT_SECONDS = 2.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 5.0


def path_of(*parts: str) -> str:
    return "".join("/" + quote(part, safe="") for part in parts)


def job_path(job: Json) -> str:
    return path_of("fits" if job["kind"] == "fit" else "analyses", job["id"])


class Connection:
    def __init__(self, url: str, api_key: str | None, retry_seconds: float, progress: bool) -> None:
        try:
            address = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise ValueError(f"The service's URL is not valid: {error}.") from None
        if address.scheme not in ("http", "https"):
            raise ValueError("The service's URL must start with http:// or https://.")
        api_key = api_key and api_key.strip()
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise ValueError("The API key holds a character that no key has.")  # httpx's error would quote it
        self.url = str(address.copy_with(userinfo=b""))
        self._http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {api_key}"} if api_key else None,
            timeout=httpx.Timeout(300, connect=10),
            trust_env=address.host not in _LOOPBACK,  # no proxy can reach this machine's own service
        )
        self._retry_seconds = retry_seconds
        self._progress = progress
        self._has_answered = False

    def close(self) -> None:
        self._http.close()

    def get(self, path: str, **query: Any) -> Json:
        answer: Json = orjson.loads(self.call("GET", path, query).content)
        return answer

    def pages(self, path: str, key: str, **query: Any) -> Iterator[Json]:
        """The entries under `key`, from every page."""
        while True:
            page = self.get(path, **query)
            yield from page[key]
            if not page["next_cursor"]:
                return
            query["cursor"] = page["next_cursor"]

    def call(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        content: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> httpx.Response:
        """The call must be safe to repeat, as a POST is with an Idempotency-Key."""
        params = {name: value for name, value in (query or {}).items() if value is not None}
        pause, failing_since, may_have_run = _FIRST_PAUSE_SECONDS, None, False
        while True:
            patience, at_least = self._retry_seconds, 0.0
            try:
                # httpx sends a file in pieces, but copies what is left of one large string at every send.
                body = None if content is None else io.BytesIO(content)
                response = self._http.request(method, path, params=params, content=body, headers=headers)
            except httpx.TransportError as cause:
                error: PostfitError = Unreachable(
                    f"No answer from {self.url} ({str(cause) or type(cause).__name__}). Is "
                    "`postfit serve` running there?"
                )
                may_have_run |= not isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout)
                if not (self._has_answered or may_have_run):
                    patience = min(patience, _FIRST_CONTACT_SECONDS)
            else:
                self._has_answered = True
                already_deleted = method == "DELETE" and may_have_run and response.status_code == 404
                if response.is_success or already_deleted:
                    return response
                error = _refusal(response)
                if response.status_code not in _REFUSED_FOR_NOW + _LOST_BY_A_PROXY:
                    raise error
                may_have_run |= response.status_code in _LOST_BY_A_PROXY
                with suppress(ValueError):
                    at_least = float(response.headers.get("Retry-After", 0))
            failing_since = failing_since or time.monotonic()
            # Jitter keeps many clients from all coming back at once.
            seconds = max(at_least, pause * random.uniform(0.5, 1))
            if time.monotonic() + seconds - failing_since > patience:
                raise error
            time.sleep(seconds)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def submit(self, path: str, body: Json, wait: int) -> Json:
        """Start a job. Every retry carries the same key, so there is never a second job."""
        headers = {
            "Content-Type": "application/json",
            "Idempotency-Key": uuid.uuid4().hex,
            "Prefer": f"wait={wait}",
        }
        given = {name: value for name, value in body.items() if value is not None}
        content = orjson.dumps(given, default=_as_plain, option=orjson.OPT_SERIALIZE_NUMPY)
        try:
            job: Json = orjson.loads(self.call("POST", path, content=content, headers=headers).content)
        except KeyboardInterrupt:
            # The job's id has not arrived yet, and repeating the call with its key is the way to learn it.
            with suppress(httpx.HTTPError):
                again = self._http.post(
                    path, content=content, headers=headers | {"Prefer": "wait=0"}, timeout=5
                )
                self._try_to_cancel(again.raise_for_status().json())
            raise
        return job

    def _try_to_cancel(self, job: Json) -> None:
        with suppress(httpx.HTTPError):
            self._http.post(f"{job_path(job)}/cancel", timeout=5)

    def finish(self, job: Json, timeout: float | None = None, own: bool = True) -> Json:
        """Wait until the job has succeeded, or raise. Ctrl-C cancels a job that is this call's `own`."""
        if _is_unfinished(job):
            try:
                job = self._poll(job, math.inf if timeout is None else timeout)
            except KeyboardInterrupt:
                if own:
                    self._try_to_cancel(job)
                raise
            except Unreachable as error:
                raise Unreachable(
                    f"{error} The {job['kind']} {job['id']} is stored, and will go on."
                ) from None
        if job["status"] != "succeeded":
            problem = job["error"] or {"detail": f"The {job['kind']} was cancelled."}
            failure = JobFailed(problem["detail"], problem.get("status"), problem.get("type"))
            failure.job_id = job["id"]
            raise failure
        return job

    def _poll(self, job: Json, timeout: float) -> Json:
        from postfit.client.progress import progress_bar  # most jobs end before a bar is needed

        deadline = time.monotonic() + timeout
        with progress_bar(job["kind"], self._progress) as advance:
            while _is_unfinished(job):
                advance(job["progress"])
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"The {job['kind']} {job['id']} is still {job['status']}.")
                job = orjson.loads(self.call("GET", job_path(job), headers={"Prefer": "wait=1"}).content)
        return job


def _is_unfinished(job: Json) -> bool:
    return job["status"] in ("queued", "running")


def _as_plain(value: Any) -> Any:
    """For what orjson does not know: other mappings, series, and arrays that are not contiguous."""
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else list(value)


def _refusal(response: httpx.Response) -> PostfitError:
    try:
        problem = orjson.loads(response.content)
        return PostfitError(problem["detail"], response.status_code, problem["type"])
    except (ValueError, KeyError, TypeError):
        detail = (
            f"The answer was {response.status_code} {response.reason_phrase}, and not from a Postfit service."
        )
        return PostfitError(detail, response.status_code)
