"""POSTFIT_REDIS_URL, read once for both of its clients.

redis-py and Celery's kombu each have their own dialect of URL, and kombu verifies no certificate
unless it is told to. The URL is redis-py's, and kombu gets a translation.
"""

import inspect
import ssl
from typing import Any
from urllib.parse import quote, urlsplit

import redis
from redis.connection import SSLConnection, parse_url

_FORM = (
    "it must look like redis://user:password@host:6379/0, with rediss:// for TLS, or like "
    "unix:///path/redis.sock?db=0. Write any of / ? # @ in a password as %2F %3F %23 %40."
)
_VERIFY_MODES = {"required": ssl.CERT_REQUIRED, "optional": ssl.CERT_OPTIONAL, "none": ssl.CERT_NONE}


class RedisAddress:
    def __init__(self, url: str) -> None:
        """Raises `ValueError`, whose message has no part of the password."""
        try:
            given: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
        except ValueError:
            raise ValueError(_FORM) from None
        is_tls = given.pop("connection_class", None) is SSLConnection
        parts = urlsplit(url)
        if "path" in given:
            given["unix_socket_path"] = given.pop("path")
        elif parts.scheme == "unix" or parts.fragment or not (parts.path.strip("/") or "0").isdigit():
            raise ValueError(_FORM)
        if unknown := given.keys() - inspect.signature(redis.Redis.__init__).parameters.keys():
            raise ValueError(f"redis-py has no option `{min(unknown)}`.")

        self.tls = {name: value for name, value in given.items() if name.startswith("ssl_")}
        if is_tls:
            self.tls |= _verification(self.tls)
        elif self.tls:
            raise ValueError(f"`{min(self.tls)}` needs a URL that starts with rediss://.")
        # The arguments of `redis.Redis`.
        self.options: dict[str, Any] = given | self.tls | {"ssl": is_tls}

    @property
    def kombu_url(self) -> str:
        """Without TLS, which Celery takes from `tls` as its `broker_use_ssl`."""
        options = self.options
        user, password = (quote(options.get(name, ""), safe="") for name in ("username", "password"))
        login, db = f"{user}:{password}@" if user or password else "", options.get("db", 0)
        if path := options.get("unix_socket_path"):
            return f"redis+socket://{login}{quote(path)}?virtual_host={db}"
        host = options.get("host", "localhost")
        return f"redis://{login}{f'[{host}]' if ':' in host else host}:{options.get('port', 6379)}/{db}"


def _verification(tls: dict[str, Any]) -> dict[str, Any]:
    # Celery's documents spell it CERT_REQUIRED.
    mode = _VERIFY_MODES.get(tls.get("ssl_cert_reqs", "required").lower().removeprefix("cert_"))
    if mode is None:
        raise ValueError("`ssl_cert_reqs` must be required, optional or none.")
    return {
        "ssl_cert_reqs": mode,
        "ssl_check_hostname": mode != ssl.CERT_NONE and tls.get("ssl_check_hostname", True),
    }
