"""What the annotation tool calls each class. It is saved with a model, since new photos come without labels."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from bayes_llcm.datasets.classes import class_ids
from bayes_llcm.datasets.items import Items
from bayes_llcm.datasets.tables.layouts.coralnet import CORALNET_TOOL, TOOLBOX_TOOL
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.survey.model import SurveyModel


@dataclass(frozen=True)
class Labelset:
    """It is empty for a model that was not fitted to a table."""

    tool: str = ""  # As `tool_of` gives it.
    codes: Mapping[str, str] = field(default_factory=dict)  # From class to its label in that tool.
    codes_are_ids: bool = False
    ids: Mapping[str, str] = field(default_factory=dict)  # From class to the id of its label.

    @classmethod
    def saved_with(cls, predictive: PosteriorPredictive) -> "Labelset":
        return cls(**SurveyModel(predictive).summary.get("labelset", {}))


def labelset_record(items: Items) -> dict[str, Any]:
    """The entry of a fit's summary that `Labelset.saved_with` reads. `items` are those that it was fitted to."""
    tool = tool_of(items)
    labelset = Labelset(tool, _codes(items) if tool else {}, items.provenance.codes_are_ids, class_ids(items))
    return {"labelset": asdict(labelset)} if tool or labelset.ids else {}


def tool_of(items: Items) -> str:
    """CORALNET_TOOL or TOOLBOX_TOOL if all the tables are that tool's, or else ""."""
    tools = items.provenance.tools
    if not tools or "" in tools:
        return ""
    return TOOLBOX_TOOL if tools == {TOOLBOX_TOOL} else CORALNET_TOOL


def _codes(items: Items) -> dict[str, str]:
    """A class that a merge only renamed keeps its code. One that joins several under a new name has none."""
    given = defaultdict(set)
    for name, code in set(zip(items.labels, items.given_labels, strict=True)):
        given[name].add(code)
    renamed = {name: min(codes) for name, codes in given.items() if len(codes) == 1}
    return dict(sorted((renamed | {code: code for code in items.provenance.codes}).items()))
