"""`load`: a saved model as a `PosteriorPredictive`."""

import os
from pathlib import Path

from bayes_llcm._common.runtime import Device, standard_torch
from bayes_llcm.decisions.threshold import Threshold
from bayes_llcm.errors import InputError, warn
from bayes_llcm.predictive import PosteriorPredictive
from bayes_llcm.storage.folder import damaged
from bayes_llcm.storage.methods import GivenModules
from bayes_llcm.storage.model import load_model


@standard_torch()
def load(path: str | os.PathLike[str], backbone: GivenModules = None, *, device: Device = None) -> PosteriorPredictive:
    """Opens what `PosteriorPredictive.save` or `bayes-llcm fit` wrote. Nothing in the folder is run.

    Args:
        path: The model's folder.
        backbone: A backbone of your own, which must be passed again. It is checked by hash; if the fit trained it,
            only its layers count. After `from_modules`, a list of modules with the same layers, or one for all.
        device: "cpu", "cuda", "mps" or "auto". With None it runs where the backbone is.

    Returns:
        The predictive. If a subclass of yours saved it, a warning says that the subclass's own code is missing.

    Examples:
        >>> import bayes_llcm as bl
        >>> from sklearn.datasets import load_iris
        >>> x, y = load_iris(return_X_y=True)
        >>> bl.PosteriorPredictive(bl.SingleHead().fit(x, y)).save("model")
        >>> bl.load("model").classes
        (0, 1, 2)
    """
    try:
        method, record = load_model(Path(path), backbone)
        for key, parent in (("subclass", type(method)), ("predictive_subclass", PosteriorPredictive)):
            if subclass := record.get(key):
                warn(
                    f"This model was saved by your {subclass}, and opens as a plain {parent.__name__}: the members "
                    f"are the same, but the code and settings that {subclass} adds are not saved."
                )
        threshold = Threshold(**record["threshold"]) if record.get("threshold") else None
        return PosteriorPredictive(method, record["average"], record["temperature"], device=device, threshold=threshold)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        raise damaged(Path(path), error) from error
