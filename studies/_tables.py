"""Markdown tables, intervals and verdicts."""

from collections.abc import Iterable, Sequence
from typing import Any

HOLDS, FAILS, UNTESTED = "holds", "does not hold", "not tested"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(str(cell).replace("|", "\\|") for cell in line) + " |" for line in lines)


def number(value: float | None, form: str = ".3f", scale: float = 1) -> str:
    return "–" if value is None else format(value * scale, form)


def interval(entry: dict[str, float | None], form: str = "+.3f", scale: float = 1) -> str:
    value, low, high = (number(entry[key], form, scale) for key in ("value", "low", "high"))
    return f"{value} ({low} to {high})"


def pair(values: dict[str, float | None], scale: float = 100) -> str:
    return " / ".join(number(value, ".2f", scale) for value in values.values())


def above(entry: dict[str, float | None], bound: float = 0) -> bool:
    """Whether the whole interval is."""
    return entry["low"] is not None and entry["low"] > bound


def below(entry: dict[str, float | None], bound: float = 0) -> bool:
    return entry["high"] is not None and entry["high"] < bound


def verdict(cases: Iterable[bool]) -> str:
    """A claim holds if it does in every case that tests it."""
    outcomes = list(cases)
    if not outcomes:
        return UNTESTED
    word = HOLDS if all(outcomes) else FAILS
    return f"**{word}**" + (f" ({sum(outcomes)} of {len(outcomes)})" if len(outcomes) > 1 else "")


def provenance(record: dict[str, Any]) -> str:
    settings = ", ".join(f"{name} {value}" for name, value in record["settings"].items() if value is not None)
    return (
        f"Budget `{record['budget']}`, seed {record['seed']}: {settings}. "
        f"{record['hardware']}; torch {record['versions']['torch']}."
    )
