"""Numbers as a reader wants them."""

import math

MISSING = "–"


def _typeset(text: str) -> str:
    return text.replace("-", "−")


def fixed(value: float | None, decimals: int = 1) -> str:
    if value is None:
        return MISSING
    return _typeset(f"{value:z,.{decimals}f}" if abs(value) < 1e15 else f"{value:.3e}")


def significant(value: float | None) -> str:
    if value is None:
        return MISSING
    return fixed(value, 0) if abs(value) >= 1000 else _typeset(f"{value:z.3g}")


def precise(value: float | None, sd: float | None) -> str:
    """Round to the second digit of the uncertainty, so that an interval's two ends always differ."""
    if value is None or not sd:
        return significant(value)
    decimals = 1 - math.floor(math.log10(sd))
    if decimals <= 6 and abs(value) < 1e15:
        return fixed(value, max(decimals, 0))
    digits = decimals + math.floor(math.log10(max(abs(value), sd)))
    return _typeset(f"{value:.{min(digits, 15)}e}")


def percent(share: float | None) -> str:
    """Never 0% or 100%, which draws cannot show."""
    if share is None:
        return MISSING
    if share > 0.995:
        return ">99%"
    return "<1%" if share < 0.005 else f"{share:.0%}"
