"""Which of a classifier's predictions to trust, and which to send to an expert.

The names below are the public interface; the modules that hold them are private. Each is imported on
first use, so that importing the package costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

from bayes_llcm._version import __version__ as __version__

if TYPE_CHECKING:
    from bayes_llcm.backbones.base import Backbone as Backbone
    from bayes_llcm.backbones.extraction import extract_features as extract_features
    from bayes_llcm.backbones.loading import load_backbone as load_backbone
    from bayes_llcm.backbones.tassi import tassi_network as tassi_network
    from bayes_llcm.comparison.folder import Comparison as Comparison
    from bayes_llcm.data.images import ImageFile as ImageFile
    from bayes_llcm.data.loading import load_dataset as load_dataset
    from bayes_llcm.data.standard import load_standard_set as load_standard_set
    from bayes_llcm.data.tassi import tassi_augmentation as tassi_augmentation
    from bayes_llcm.data.tassi import tassi_evaluation_sets as tassi_evaluation_sets
    from bayes_llcm.errors import CollapseWarning as CollapseWarning
    from bayes_llcm.errors import InputError as InputError
    from bayes_llcm.errors import ResultWarning as ResultWarning
    from bayes_llcm.estimator import LLCMClassifier as LLCMClassifier
    from bayes_llcm.export.arviz import to_arviz as to_arviz
    from bayes_llcm.methods.anchored import AnchoredLLCM as AnchoredLLCM
    from bayes_llcm.methods.bnn import LastLayerBNN as LastLayerBNN
    from bayes_llcm.methods.ensembles import DeepEnsemble as DeepEnsemble
    from bayes_llcm.methods.ensembles import MCDropoutEnsemble as MCDropoutEnsemble
    from bayes_llcm.methods.full_bnn import FullBNN as FullBNN
    from bayes_llcm.methods.llcm import LLCM as LLCM
    from bayes_llcm.methods.mc_dropout import MCDropout as MCDropout
    from bayes_llcm.methods.single_head import SingleHead as SingleHead
    from bayes_llcm.predictive import PosteriorPredictive as PosteriorPredictive
    from bayes_llcm.predictive import load as load
    from bayes_llcm.report.plots import plot_confusion as plot_confusion
    from bayes_llcm.report.plots import plot_reliability as plot_reliability
    from bayes_llcm.report.plots import plot_sigma as plot_sigma
    from bayes_llcm.scoring.cover import estimate_cover as estimate_cover
    from bayes_llcm.scoring.intervals import bootstrap as bootstrap
    from bayes_llcm.scoring.ksigma import evaluate_at_k as evaluate_at_k
    from bayes_llcm.scoring.ksigma import k_sigma as k_sigma
    from bayes_llcm.scoring.ksigma import sigma_curve as sigma_curve
    from bayes_llcm.scoring.metrics import evaluate as evaluate
    from bayes_llcm.scoring.priority import label_doubt as label_doubt
    from bayes_llcm.scoring.priority import review_order as review_order
    from bayes_llcm.scoring.risk import fit_threshold as fit_threshold
    from bayes_llcm.scoring.selection import auroc as auroc
    from bayes_llcm.scoring.temperature import fit_temperature as fit_temperature
    from bayes_llcm.stack import MemberStack as MemberStack

_HOMES = {
    "Backbone": "backbones.base",
    "extract_features": "backbones.extraction",
    "load_backbone": "backbones.loading",
    "tassi_network": "backbones.tassi",
    "Comparison": "comparison.folder",
    "ImageFile": "data.images",
    "load_dataset": "data.loading",
    "load_standard_set": "data.standard",
    "tassi_augmentation": "data.tassi",
    "tassi_evaluation_sets": "data.tassi",
    "CollapseWarning": "errors",
    "InputError": "errors",
    "ResultWarning": "errors",
    "LLCMClassifier": "estimator",
    "to_arviz": "export.arviz",
    "AnchoredLLCM": "methods.anchored",
    "LastLayerBNN": "methods.bnn",
    "DeepEnsemble": "methods.ensembles",
    "MCDropoutEnsemble": "methods.ensembles",
    "FullBNN": "methods.full_bnn",
    "LLCM": "methods.llcm",
    "MCDropout": "methods.mc_dropout",
    "SingleHead": "methods.single_head",
    "PosteriorPredictive": "predictive",
    "load": "predictive",
    "plot_confusion": "report.plots",
    "plot_reliability": "report.plots",
    "plot_sigma": "report.plots",
    "bootstrap": "scoring.intervals",
    "evaluate_at_k": "scoring.ksigma",
    "k_sigma": "scoring.ksigma",
    "sigma_curve": "scoring.ksigma",
    "evaluate": "scoring.metrics",
    "auroc": "scoring.selection",
    "fit_temperature": "scoring.temperature",
    "estimate_cover": "scoring.cover",
    "label_doubt": "scoring.priority",
    "review_order": "scoring.priority",
    "fit_threshold": "scoring.risk",
    "MemberStack": "stack",
}
__all__ = sorted(_HOMES)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]


if not TYPE_CHECKING:  # Type checkers should still catch a misspelt name.

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'bayes_llcm' has no attribute {name!r}")
        return getattr(importlib.import_module(f"bayes_llcm.{_HOMES[name]}"), name)
