"""The anchored committee as a scikit-learn classifier."""

import copy
import numbers
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bayes_llcm.inference.weighting import ClassWeights
from bayes_llcm.members.base import LastLayerMembers
from bayes_llcm.methods.anchored import AnchoredLLCM
from bayes_llcm.methods.base import fit_of
from bayes_llcm.stack import MemberStack, concatenate

_ROWS_AT_ONCE = 1024


class LLCMClassifier(ClassifierMixin, BaseEstimator):
    """`AnchoredLLCM` over features, for pipelines and searches. `predict_stack` gives every member's prediction.

    After `fit`, `committee_` is the fitted method, and `prior_scale_` the scale that it used.

    Args:
        members: The number of heads.
        prior_scale: The prior's standard deviation. By default it is chosen on held-out folds.
        class_weight: "balanced", or a mapping from label to weight.
        random_state: A seed, or a source of one.

    Examples:
        >>> import bayes_llcm as bl
        >>> from sklearn.datasets import load_iris
        >>> x, y = load_iris(return_X_y=True)
        >>> classifier = bl.LLCMClassifier(members=20).fit(x, y)
        >>> classifier.predict(x[::50])
        array([0, 1, 2])
        >>> classifier.predict_proba(x).shape, classifier.predict_stack(x).probs.shape
        ((150, 3), torch.Size([20, 150, 3]))
    """

    def __init__(
        self,
        members: int = 100,
        *,
        prior_scale: float | None = None,
        class_weight: ClassWeights = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.members = members
        self.prior_scale = prior_scale
        self.class_weight = class_weight
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Fits the committee.

        Args:
            X: Features, over (items, features).
            y: A label for each item.

        Returns:
            The classifier itself.
        """
        X, y = validate_data(self, X, y, dtype=[np.float32, np.float64])
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31)
        weights = self.class_weight
        # As in scikit-learn, a fold may lack a weighted class so long as every class in it has a weight.
        if isinstance(weights, Mapping) and set(self.classes_.tolist()) <= set(weights):
            weights = {label: weights[label] for label in self.classes_.tolist()}
        committee = AnchoredLLCM(
            None, self.members, prior_scale=self.prior_scale, class_weights=weights, seed=int(seed)
        )
        self.committee_ = committee.fit(X, y, classes=self.classes_)
        self.prior_scale_ = committee.fitted_prior_scale
        return self

    def predict_stack(self, X: Any) -> MemberStack:
        """Every member's prediction.

        Args:
            X: Features, over (items, features).

        Returns:
            The stack, for `k_sigma` and the other scores.
        """
        return concatenate(list(self._stacks(X)))

    def predict_proba(self, X: Any) -> np.ndarray:
        """The mean of the members' probabilities.

        Args:
            X: Features, over (items, features).

        Returns:
            Probabilities over (items, classes), in the order of `classes_`.
        """
        return torch.cat([stack.mean() for stack in self._stacks(X)]).numpy()

    def predict(self, X: Any) -> np.ndarray:
        """The class with the highest mean probability.

        Args:
            X: Features, over (items, features).

        Returns:
            A label for each item.
        """
        columns = self.predict_proba(X).argmax(1)
        return self.classes_[columns]

    def _stacks(self, X: Any) -> Iterator[MemberStack]:
        """In float64, since scikit-learn expects an item's result not to depend on its batch to 1e-7."""
        check_is_fitted(self, "committee_")
        X = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        members = fit_of(self.committee_).members
        assert isinstance(members, LastLayerMembers)
        heads = copy.deepcopy(members.heads).double().requires_grad_(False)
        for start in range(0, len(X), _ROWS_AT_ONCE):
            features = torch.from_numpy(np.array(X[start : start + _ROWS_AT_ONCE], dtype=np.float64))
            yield MemberStack(heads(features), "logits", self.committee_.classes)
