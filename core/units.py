"""Counts and durations as people write them: `10M`, `1_000_000`, `1e6`, `90s`, `1h30m`."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator

_NUMBER = r"-?(?:\d[\d_]*\.?\d*|\.\d+)(?:e[+-]?\d{1,2})?"
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9}
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def _count(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if re.fullmatch(r"\d{1,3}(,\d{3})+", text):
        text = text.replace(",", "")
    if not (match := re.fullmatch(rf"({_NUMBER})\s*([kmgb]?)", text)):
        raise ValueError("expected a count such as 500, 20k or 10M")
    return Decimal(match[1]) * _MULTIPLIERS[match[2]]


def _duration(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = value.lower().replace(" ", "")
    if re.fullmatch(_NUMBER, text):
        return float(text)
    part = rf"({_NUMBER})(min|[smhd])"
    if not re.fullmatch(f"(?:{part})+", text):
        raise ValueError("expected a duration such as 90s, 10m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))


Count = Annotated[int, BeforeValidator(_count)]
Seconds = Annotated[float, BeforeValidator(_duration)]


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
