"""Markdown tables, intervals and verdicts."""

from collections.abc import Iterable, Sequence
from typing import Any

HOLDS, FAILS, UNCLEAR, UNTESTED = "holds", "does not hold", "unclear", "not tested"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(_cell, line)) + " |" for line in lines)


def side_by_side(tables: Sequence[str]) -> str:
    """Tables that share their first column, as one."""
    first, *others = (each.split("\n") for each in tables)
    for other in others:
        names, cells = zip(*(line.split(" |", 1) for line in other), strict=True)
        if list(names) != [line.split(" |", 1)[0] for line in first]:
            raise ValueError(f"Tables set side by side must have the same first column, unlike: {other[0]}")
        first = [line + more for line, more in zip(first, cells, strict=True)]
    return "\n".join(first)


def _cell(value: Any) -> str:
    return " ".join(str(value).splitlines()).replace("|", "\\|")


def number(value: float | None, form: str = ".3f", scale: float = 1) -> str:
    return "–" if value is None else format(value * scale, form)


def interval(entry: dict[str, float | None], form: str = "+.3f", scale: float = 1) -> str:
    value, low, high = (number(entry[key], form, scale) for key in ("value", "low", "high"))
    return value if entry["low"] is None else f"{value} ({low} to {high})"


def pair(values: dict[str, float | None], scale: float = 100) -> str:
    return " / ".join(number(value, ".2f", scale) for value in values.values())


def above(entry: dict[str, float | None], bound: float = 0) -> bool:
    """Whether the whole interval is."""
    return entry["low"] is not None and entry["low"] > bound


def below(entry: dict[str, float | None], bound: float = 0) -> bool:
    return entry["high"] is not None and entry["high"] < bound


def sign(entry: dict[str, float | None], bound: float = 0) -> bool | None:
    """True if the interval is above the bound, False if below, and None if it cannot tell."""
    return True if above(entry, bound) else False if below(entry, bound) else None


def verdict(cases: Iterable[bool | None]) -> str:
    """A claim holds if some case is for it and none against. None is a case within the noise."""
    outcomes = [None if case is None else bool(case) for case in cases]
    if not outcomes:
        return UNTESTED
    word = FAILS if False in outcomes else HOLDS if True in outcomes else UNCLEAR
    counts = {"for": outcomes.count(True), "within the noise": outcomes.count(None), "against": outcomes.count(False)}
    detail = ", ".join(f"{count} {name}" for name, count in counts.items() if count)
    return word + (f" ({detail})" if len(outcomes) > 1 or None in outcomes else "")


def opposite(outcome: bool | None) -> bool | None:
    return None if outcome is None else not outcome


def together(outcomes: Iterable[bool | None]) -> bool | None:
    """Several measures of one case: for or against only if those that can tell agree."""
    told = set(outcomes) - {None}
    return told.pop() if len(told) == 1 else None


def provenance(record: dict[str, Any], unused: Sequence[str] = ()) -> str:
    """How a result was made, in a sentence or two. `unused` names the settings that played no part."""

    def listed(value: Any, joint: str = " / ") -> str:
        return joint.join(listed(entry, " + ") for entry in value) if isinstance(value, list) else str(value)

    if str(record["data"]).endswith(".npz"):  # It holds features, so no backbone was run.
        unused = [*unused, "backbone", "features"]
    chosen = (record["settings"] | record["reading"]).items()
    settings = ", ".join(
        f"{key} {listed(value)}" for key, value in chosen if key not in unused and value not in (None, [])
    )
    data = f", data `{record['data']}`" if record["data"] else ""
    first, count = record["seed"], record["seeds"]
    seeds = f"seed {first}" if count == 1 else f"seeds {first} to {first + count - 1} (± is their standard deviation)"
    machine = f"{record['hardware']}; torch {record['versions']['torch']}"
    return f"Budget `{record['budget']}`, {seeds}{data}: {settings}. {machine}."
