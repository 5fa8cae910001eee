"""Results that are dicts, with a short repr and a data frame."""

from collections import OrderedDict
from copy import deepcopy
from typing import TYPE_CHECKING, Any, Self, TypeVar

if TYPE_CHECKING:
    import pandas as pd


Value = TypeVar("Value")
_MOST_SHOWN = 30


class Result(dict[Any, Value]):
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


class Metrics(Result[Any]):
    """A dict from each metric's name to its value, as `evaluate` and `evaluate_at_k` give.

    Examples:
        >>> import bayes_llcm as bl
        >>> stack = bl.MemberStack.from_probs([[0.9, 0.1], [0.8, 0.2], [0.6, 0.4], [0.3, 0.7]])
        >>> bl.evaluate(stack, [0, 0, 1, 1]).to_frame()[["accuracy", "nll"]].round(2)
           accuracy  nll
        0      0.75  0.4
    """

    def to_frame(self) -> "pd.DataFrame":
        """The metrics as a data frame. `pd.concat` joins several.

        Returns:
            One row, with a column for each metric but `confusion`.
        """
        import pandas as pd

        return pd.DataFrame([{name: value for name, value in self.items() if name != "confusion"}])


def _brief(value: object) -> str:
    if hasattr(value, "low"):
        return "{value:.4g} ({low:.4g} to {high:.4g})".format(**vars(value))
    if isinstance(value, list):
        return f"[{len(value)} rows]"
    return f"{value:.4g}" if isinstance(value, float) else repr(value)
