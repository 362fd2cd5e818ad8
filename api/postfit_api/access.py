"""Who may call, and as which owner."""

import hashlib
import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from postfit_core.problems import Forbidden, Unauthorized
from postfit_core.settings import Settings

# Owns everything while there are no keys. A key with this name takes that data over.
LOCAL_OWNER = "local"
DOCS_FILES = "/docs-files"
OPEN_PATHS = frozenset({"/", "/health", "/ready", "/docs", "/openapi.json"})


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class Access:
    def __init__(self, settings: Settings) -> None:
        # Looking up a digest takes no longer for a key that is nearly right.
        self._owners = {_digest(key.get_secret_value()): name for name, key in settings.api_keys}
        self._allowed_hosts = settings.allowed_hosts

    def admit(self, method: str, path: str, headers: Headers) -> str | None:
        """The caller's owner name, which is None on a path that is open to all."""
        self._check_host(headers.get("host", ""))
        _check_same_site(method, headers)
        if path in OPEN_PATHS or path.startswith(f"{DOCS_FILES}/"):
            return None
        if not self._owners:
            return LOCAL_OWNER
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Unauthorized("This service needs a key. Send it as `Authorization: Bearer KEY`.")
        if (owner := self._owners.get(_digest(key.strip()))) is None:
            raise Unauthorized("The bearer key is not one that this service knows.")
        return owner

    def _check_host(self, header: str) -> None:
        """Without keys, a web page could otherwise point its own name at loopback and read everything."""
        if self._owners and not self._allowed_hosts:
            return
        with suppress(ValueError):
            host = urlsplit(f"//{header}").hostname or ""
            if "@" not in header and (is_loopback(host) or host in self._allowed_hosts):
                return
        raise Forbidden(
            "The Host header is not a name of this service. Call it as localhost, or add the name to "
            "POSTFIT_ALLOWED_HOSTS."
        )


def _check_same_site(method: str, headers: Headers) -> None:
    site, origin = headers.get("sec-fetch-site"), headers.get("origin")
    if site == "same-origin":
        return
    if origin is not None:
        allowed = site is None and origin.partition("://")[2].lower() == headers.get("host", "").lower()
    else:
        # Following a link to the docs or to a report shows the linking page nothing.
        allowed = site in (None, "none") or (method == "GET" and headers.get("sec-fetch-dest") == "document")
    if not allowed:
        raise Forbidden("Pages on other sites may not call this service from a browser.")


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()
