"""`fit` as a scikit-learn estimator."""

from typing import Any

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from esper_sim._data import Frame, is_frame
from esper_sim._fit import fit
from esper_sim._flags import Overrides, StrPath

# One example of each of two classes to train on, one to validate on and one to test on.
LEAST_EXAMPLES = 4


class Classifier(ClassifierMixin, BaseEstimator):
    """The best small network for some rows, series or images, as `esper_sim.fit` finds it.

    Its parameters are those of `esper_sim.fit`, with `random_state` for `seed` and `n_jobs` for `threads`. A data frame
    may hold categories, dates and blanks. Like `fit`, it tests the network on about a tenth of the examples.

    Attributes:
        model_: The `Model`, with its `summary` and `save`.
        classes_: The labels, in the order of `predict_proba`'s columns.
    """

    def __init__(
        self,
        *,
        max_parameters: int = 100_000,
        max_multiply_adds: int | None = None,
        max_activations: int | None = None,
        minutes: float = 1,
        start: StrPath = "auto",
        overrides: Overrides | None = None,
        random_state: int | np.random.RandomState | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.max_parameters = max_parameters
        self.max_multiply_adds = max_multiply_adds
        self.max_activations = max_activations
        self.minutes = minutes
        self.start = start
        self.overrides = overrides
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike | Frame, y: ArrayLike, groups: ArrayLike | None = None) -> "Classifier":
        """Each of `groups` stays in one of the parts for training, validation and testing."""
        if y is None:
            raise ValueError("Classifier requires y to be passed, but the target y is None")
        examples, labels = self._checked(X, is_training=True), column_or_1d(y, warn=True)
        check_consistent_length(examples, labels)
        check_classification_targets(labels)
        classes, indices = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("y has only one class; at least two are needed")
        # As names, so that no number is taken for a quantity.
        names = classes.astype(str)
        overrides = self.overrides
        if is_frame(examples):
            # Each is then a class of its own, however it is spelt.
            overrides = {"data.source.spellings": [[name] for name in names.tolist()], **(overrides or {})}
        self.model_ = fit(
            examples,
            names[indices],
            groups=groups,
            start=self.start,
            max_parameters=self.max_parameters,
            max_multiply_adds=self.max_multiply_adds,
            max_activations=self.max_activations,
            minutes=self.minutes,
            seed=check_random_state(self.random_state).randint(2**31 - 1),
            overrides=overrides,
            threads=effective_n_jobs(self.n_jobs) if self.n_jobs else None,
            verbose=self.verbose,
        )
        self.classes_ = classes
        return self

    def predict_proba(self, X: ArrayLike | Frame) -> NDArray[np.float64]:
        """Each example's calibrated probability of each of `classes_`."""
        check_is_fitted(self)
        found = self.model_.predict_proba(self._checked(X, is_training=False)).astype(np.float64)
        places = {name: place for place, name in enumerate(self.model_.classes_.tolist())}
        ordered = found[:, [places[name] for name in self.classes_.astype(str).tolist()]]
        return ordered / ordered.sum(axis=1, keepdims=True)

    def predict(self, X: ArrayLike | Frame) -> NDArray[Any]:
        """The likeliest label for each example."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _checked(self, X: ArrayLike | Frame, *, is_training: bool) -> NDArray[Any] | Frame:
        """A data frame stays one for a network that reads tables. Anything else becomes an array."""
        if is_training:
            self._has_columns = is_frame(X) and all(isinstance(name, str) for name in X.columns)
        if self._has_columns and is_frame(X):
            return validate_data(self, X, reset=is_training, skip_check_array=True)
        least = LEAST_EXAMPLES if is_training else 1
        return validate_data(self, X, reset=is_training, allow_nd=True, ensure_min_samples=least)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags
