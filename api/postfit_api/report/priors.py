"""Resolved priors, which are nested JSON, laid out for reading."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass

from pydantic import JsonValue

from postfit_api.report.numbers import significant
from postfit_engine.errors import listed

MOST_LISTED = 12


@dataclass(frozen=True)
class PriorRow:
    subject: str
    kind: str
    settings: str
    by_name: dict[str, dict[str, str]]  # setting → parameter → value

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for values in self.by_name.values() for name in values))


def prior_rows(
    priors: Mapping[str, JsonValue], coefficients: Set[str], within: str = ""
) -> Iterator[PriorRow]:
    for key, prior in priors.items():
        subject = f"{within}, {key}" if within else key.replace("_", " ")
        if not isinstance(prior, dict):
            if prior is not None:
                yield PriorRow(subject, "", _text(prior), {})
            continue
        settings, by_name, nested = [], {}, {}
        for name, value in prior.items():
            if not isinstance(value, dict):
                if name != "type" and value is not None and value is not False:
                    settings.append(name.replace("_", " ") + ("" if value is True else f" {_text(value)}"))
            elif value.keys() <= coefficients:
                by_name[name] = {parameter: _text(entry) for parameter, entry in value.items()}
            else:
                nested[name] = value
        if settings or by_name or "type" in prior:
            yield PriorRow(
                subject, str(prior.get("type", "")).replace("_", " "), ", ".join(settings), by_name
            )
        yield from prior_rows(nested, coefficients, subject)


def _text(value: JsonValue) -> str:
    if isinstance(value, list):
        if value and isinstance(value[0], list):
            return f"a {len(value)} × {len(value[0])} matrix"
        return f"({listed([_text(entry) for entry in value], MOST_LISTED)})"
    return significant(value) if isinstance(value, int | float) else str(value)
