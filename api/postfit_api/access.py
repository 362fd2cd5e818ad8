"""Who may call, and as which owner."""

import hashlib
import ipaddress
import socket
from contextlib import suppress
from urllib.parse import urlsplit

import psutil
from cachetools import TTLCache, cached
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
        self._checks_peer = settings.published_on_loopback and not self._owners

    def admit(self, method: str, path: str, headers: Headers, peer: str) -> str | None:
        """The caller's owner name, which is None on a path that is open to all."""
        if self._checks_peer:
            _check_peer(peer)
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


def _check_peer(peer: str) -> None:
    """Before Engine 28, Docker lets the host's neighbours reach a port that is published on loopback.

    They keep their own addresses. The host's programs arrive from the gateway of the container's network.
    """
    if not (is_loopback(peer) or any(ipaddress.ip_address(peer) in network for network in _own_networks())):
        raise Forbidden(
            f"Without keys, this service answers only its own machine, and this call came from {peer}. "
            "Set POSTFIT_API_KEYS to serve others."
        )


# A running container can be attached to another network.
@cached(TTLCache(1, ttl=5))
def _own_networks() -> list[ipaddress.IPv4Network | ipaddress.IPv6Network]:
    return [
        ipaddress.ip_network(
            (address.address.partition("%")[0], int(ipaddress.ip_address(address.netmask)).bit_count()),
            strict=False,
        )
        for addresses in psutil.net_if_addrs().values()
        for address in addresses
        if address.family in (socket.AF_INET, socket.AF_INET6) and address.netmask
    ]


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
