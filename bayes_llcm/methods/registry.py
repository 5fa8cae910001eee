"""Every method that `compare` and `fit` know by name, and that a saved model can hold."""

import pkgutil
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bayes_llcm.methods.base import Method


@dataclass(frozen=True)
class Entry:
    """`path` is "module:Class". It is imported on first use, so that the commands' help needs no torch.

    A saved model names the class, and its `Members` say how they are stored.
    """

    name: str
    title: str
    path: str
    compared: bool = False  # Whether `compare` fits it unless told otherwise.

    @property
    def class_name(self) -> str:
        return self.path.partition(":")[2]

    def load(self) -> type["Method"]:
        return pkgutil.resolve_name(self.path)


_ENTRIES = (
    Entry("llcm", "LLCM", "bayes_llcm.methods.llcm:LLCM", compared=True),
    Entry("llcm-anchored", "Anchored LLCM", "bayes_llcm.methods.anchored:AnchoredLLCM", compared=True),
    Entry("bnn", "Last-layer BNN", "bayes_llcm.methods.bnn:LastLayerBNN", compared=True),
    Entry("laplace", "Last-layer Laplace", "bayes_llcm.methods.laplace:LastLayerLaplace", compared=True),
    Entry("mc-dropout", "MC dropout", "bayes_llcm.methods.mc_dropout:MCDropout", compared=True),
    Entry("single-head", "Single head", "bayes_llcm.methods.single_head:SingleHead", compared=True),
    Entry("full-bnn", "Full BNN", "bayes_llcm.methods.full_bnn:FullBNN"),
    Entry("deep-ensemble", "Deep ensemble", "bayes_llcm.methods.ensembles:DeepEnsemble"),
    Entry("mc-dropout-ensemble", "MC dropout ensemble", "bayes_llcm.methods.ensembles:MCDropoutEnsemble"),
)
METHODS = {entry.name: entry for entry in _ENTRIES}
RECOMMENDED, BASELINE = "llcm-anchored", "single-head"


def entry_for_class(name: str) -> Entry | None:
    return next((entry for entry in METHODS.values() if entry.class_name == name), None)


def title_of(name: str) -> str:
    """A name of the user's own is its own title."""
    return METHODS[name].title if name in METHODS else name
