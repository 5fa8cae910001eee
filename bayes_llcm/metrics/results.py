"""Results that are dicts, with a short repr and a data frame."""

from collections import OrderedDict
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import pandas as pd
import yaml

Value = TypeVar("Value")
_MOST_SHOWN = 30


@dataclass(frozen=True)
class Interval:
    """An estimate with its interval.

    Attributes:
        value: The estimate, from the data as it is.
        low: The interval's lower end.
        high: Its upper end.

    Examples:
        >>> import bayes_llcm as bl
        >>> bl.Interval(value=0.03, low=-0.01, high=0.07).excludes_zero
        False
    """

    value: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        """For a difference: whether the whole interval has one sign."""
        return self.low > 0 or self.high < 0


class _Result(dict[Any, Value]):
    def __init_subclass__(cls) -> None:
        """PyYAML goes by the exact type, and programs dump these results as the plain dicts that they were."""
        for dumper in (yaml.SafeDumper, yaml.Dumper):
            dumper.add_representer(cls, yaml.SafeDumper.represent_dict)

    def __repr__(self) -> str:
        lines = [f"    {name}: {_brief(value)}" for name, value in list(self.items())[:_MOST_SHOWN]]
        if len(self) > _MOST_SHOWN:
            lines.append(f"    and {len(self) - _MOST_SHOWN} more")
        return "\n".join([f"{type(self).__name__}(", *lines, ")"])

    def __str__(self) -> str:
        """Whole, as a dict prints: programs write this to their logs."""
        return dict.__repr__(self)

    def copy(self) -> Self:
        """A shallow copy.

        Returns:
            A result of the same type, where a `dict` would give a plain one.

        Examples:
            >>> import bayes_llcm as bl
            >>> type(bl.Metrics(accuracy=0.9).copy()).__name__
            'Metrics'
        """
        return type(self)(self)

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return type(self)(deepcopy(dict(self), memo))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as a standard mapping, since `torch.load` refuses a checkpoint that holds a class of ours."""
        return OrderedDict, (), None, None, iter(self.items())


class Metrics(_Result[Any]):
    """A dict from each metric's name to its value, as `evaluate` and `evaluate_at_k` give.

    Examples:
        >>> import bayes_llcm as bl
        >>> stack = bl.MemberStack.from_probs([[0.9, 0.1], [0.8, 0.2], [0.6, 0.4], [0.3, 0.7]])
        >>> bl.evaluate(stack, [0, 0, 1, 1]).to_frame()[["accuracy", "nll"]].round(2)
           accuracy  nll
        0      0.75  0.4
    """

    def to_frame(self) -> pd.DataFrame:
        """The metrics as a table. `pd.concat` joins several.

        Returns:
            One row, with a column for each metric but `confusion`.
        """
        return pd.DataFrame([{name: value for name, value in self.items() if name != "confusion"}])


class Intervals(_Result[Interval]):
    """A dict from names to `Interval`s, as `bootstrap` gives.

    Examples:
        >>> import bayes_llcm as bl
        >>> bl.Intervals(accuracy=bl.Interval(0.9, 0.85, 0.94)).to_frame()
                  value   low  high
        accuracy    0.9  0.85  0.94
    """

    def to_frame(self) -> pd.DataFrame:
        """The intervals as a table.

        Returns:
            A row for each name, with its `value`, `low` and `high`.
        """
        return pd.DataFrame(map(vars, self.values()), index=list(self), columns=["value", "low", "high"])


def _brief(value: object) -> str:
    if isinstance(value, Interval):
        return f"{value.value:.4g} ({value.low:.4g} to {value.high:.4g})"
    if isinstance(value, list):
        return f"[{len(value)} rows]"
    return f"{value:.4g}" if isinstance(value, float) else repr(value)
