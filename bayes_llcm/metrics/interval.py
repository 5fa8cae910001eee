"""An estimate with its interval, and a dict of those."""

from dataclasses import dataclass

import pandas as pd

from bayes_llcm.metrics.results import Result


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


class Intervals(Result[Interval]):
    """A dict from names to `Interval`s, as `bootstrap` gives.

    Examples:
        >>> import bayes_llcm as bl
        >>> bl.Intervals(accuracy=bl.Interval(0.9, 0.85, 0.94)).to_frame()
                  value   low  high
        accuracy    0.9  0.85  0.94
    """

    def to_frame(self) -> pd.DataFrame:
        """The intervals as a data frame.

        Returns:
            A row for each name, with its `value`, `low` and `high`.
        """
        return pd.DataFrame(map(vars, self.values()), index=list(self), columns=["value", "low", "high"])
