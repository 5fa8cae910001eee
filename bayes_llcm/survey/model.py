"""`SurveyModel`: a predictive, with what the survey tool keeps beside it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from bayes_llcm.datasets.attached import attachment_of, labelled_items
from bayes_llcm.datasets.items import Items
from bayes_llcm.datasets.points import Area
from bayes_llcm.methods.base import fit_of, with_fit
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.survey.merging import MergedPredictive


@dataclass(frozen=True)
class Budget:
    max_error: float
    guarantee: bool


@dataclass(frozen=True)
class SurveyModel:
    """All of this is in the fit's attachment, so it survives `predictive.save`. Other predictives have none of it."""

    predictive: PosteriorPredictive

    @classmethod
    def of(
        cls, predictive: PosteriorPredictive, items: Items | None, budget: Budget | None, summary: Mapping[str, Any]
    ) -> "SurveyModel":
        attachment = attachment_of(items, {**summary, "budget": budget and asdict(budget)})
        fit = replace(fit_of(predictive.method), attachment=attachment)
        return cls(replace(predictive, method=with_fit(predictive.method, fit)))

    @property
    def summary(self) -> Mapping[str, Any]:
        """The fit's scores and warnings, and what it knew of its data."""
        attachment = fit_of(self.predictive.method).attachment
        return {} if attachment is None else attachment.record

    @property
    def budget(self) -> Budget | None:
        return Budget(**budget) if (budget := self.summary.get("budget")) else None

    @property
    def regions_only(self) -> bool:
        """Whether it was fitted to outlined regions, and no points."""
        return bool(self.summary.get("regions_only"))

    @property
    def area(self) -> Area | None:
        """The part of a photo that the training points covered."""
        return self.summary.get("area")

    def labelled_items(self) -> Items | None:
        items, predictive = labelled_items(fit_of(self.predictive.method)), self.predictive
        return predictive.merged_items(items) if items and isinstance(predictive, MergedPredictive) else items
