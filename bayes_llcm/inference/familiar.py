"""What a fit remembers of its training items, for `novelty`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from bayes_llcm.inference.examples import Labelled

if TYPE_CHECKING:
    from bayes_llcm.inference.novelty import Neighbours


_MOST_ITEMS = 5000


@dataclass(eq=False)
class Familiar:
    """Most fits are never asked, so `neighbours` waits until then."""

    source: "Labelled | Neighbours"

    @classmethod
    def of(cls, items: Labelled) -> "Familiar":
        """Of many items it keeps a sample, in which every class has as many as the limit allows."""
        shuffled = torch.randperm(len(items), generator=torch.Generator().manual_seed(0))
        targets, by_class = items.targets[shuffled].sort(stable=True)
        place_in_class = torch.arange(len(items)) - torch.searchsorted(targets, targets)
        return cls(items[shuffled[by_class[place_in_class.argsort(stable=True)[:_MOST_ITEMS]]]])

    @property
    def neighbours(self) -> "Neighbours":
        from bayes_llcm.inference.novelty import Neighbours

        if isinstance(self.source, Labelled):
            self.source = Neighbours.of(self.source)
        return self.source
