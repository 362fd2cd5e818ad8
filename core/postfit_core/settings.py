"""Every setting, read from `POSTFIT_*` environment variables."""

import os
import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from postfit_core.limits import ServiceLimits

_KEY_ENTRY = re.compile(r"([\w.@-]{1,64}):([\w.~+/=-]+)", re.ASCII)
_PREFIX = "POSTFIT_"
_CLIENT_VARIABLES = {"URL", "API_KEY"}
# What Kubernetes sets in every pod for a Service named `postfit` or `postfit-something`.
_SERVICE_LINK = re.compile(r"(\w+_)?(SERVICE_HOST|SERVICE_PORT\w*|PORT_\d+_\w+)")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=_PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
        frozen=True,
        hide_input_in_errors=True,  # The input may be a key or a password.
    )

    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    data_dir: Path = Field(default_factory=lambda: Path.home() / ".postfit")
    database_url: SecretStr | None = None
    redis_url: SecretStr | None = None

    api_keys: Annotated[tuple[tuple[str, SecretStr], ...], NoDecode] = ()
    allowed_hosts: Annotated[tuple[str, ...], NoDecode] = ()
    published_on_loopback: bool = False
    stall_seconds: float = Field(30, ge=1)

    workers: int = Field(default_factory=lambda: min(usable_cores(), 8), ge=1)
    quick_workers: int = Field(default_factory=lambda: min(usable_cores(), 4), ge=1)
    threads: int = Field(default_factory=usable_cores, ge=1)
    quick_seconds: float = Field(0.1, ge=0)
    lease_seconds: float = Field(15, ge=1)
    max_attempts: int = Field(3, ge=1)
    heartbeat_file: Path | None = None

    analysis_expiry_seconds: float = Field(24 * 3600, gt=0, le=1e10)
    fit_expiry_seconds: float | None = Field(None, gt=0, le=1e10)

    log_level: Literal["debug", "info", "warning", "error"] = "info"
    limits: ServiceLimits = ServiceLimits()

    @field_validator("api_keys", mode="before")
    @classmethod
    def _split_keys(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        pairs = []
        for position, entry in enumerate(value.split(","), 1):
            if not (match := _KEY_ENTRY.fullmatch(entry.strip())):
                raise ValueError(
                    f"entry {position} is not name:key, with a key of letters, digits and -_.~+/="
                )
            pairs.append(match.groups())
        if len({key for _, key in pairs}) < len(pairs):
            raise ValueError("a key is listed twice, so its owner would be ambiguous")
        return pairs

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _split_hosts(cls, value: object) -> object:
        return [host.strip().lower() for host in value.split(",")] if isinstance(value, str) else value


def misspelt_variables(environment: Mapping[str, str]) -> list[str]:
    """A sentence for each `POSTFIT_*` variable that nothing reads."""
    # By the last part of the name, so that BODY_BYTES finds LIMITS__BODY_BYTES.
    settings = {name.upper(): name.upper() for name in Settings.model_fields}
    settings |= {name.upper(): f"LIMITS__{name.upper()}" for name in ServiceLimits.model_fields}
    known = {*settings.values(), *_CLIENT_VARIABLES}
    faults = []
    for variable, value in sorted(environment.items()):
        name = variable.upper().removeprefix(_PREFIX)
        is_service_link = _SERVICE_LINK.fullmatch(name) or (name.endswith("_PORT") and "://" in value)
        if variable.upper().startswith(_PREFIX) and name not in known and not is_service_link:
            near = get_close_matches(re.sub("^LIMITS?_+", "", name), settings, n=1)
            guess = f" Did you mean {_PREFIX}{settings[near[0]]}?" if near else ""
            faults.append(f"{variable} is not a setting.{guess}")
    return faults
