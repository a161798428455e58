"""What the estimators inherit from scikit-learn, and the little of it that a command needs.

Importing scikit-learn takes longer than most fits. No estimator leaves a command's own process,
so there they have these plain bases instead.
"""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

import hpcspec

__all__ = ["BaseEstimator", "ClusterMixin", "TransformerMixin", "available_if", "clone"]

if TYPE_CHECKING or not hpcspec._is_command:
    from sklearn.base import BaseEstimator, ClusterMixin, TransformerMixin, clone
    from sklearn.utils.metaestimators import available_if
else:

    class BaseEstimator:
        @classmethod
        def _get_param_names(cls) -> list[str]:
            return sorted(inspect.signature(cls).parameters)

        def get_params(self) -> dict[str, Any]:
            return {name: getattr(self, name) for name in self._get_param_names()}

        def set_params(self, **options: Any) -> Any:
            vars(self).update(options)
            return self

    class ClusterMixin:
        pass

    class TransformerMixin:
        pass

    def available_if(_check: Any) -> Any:
        return lambda method: method

    def clone(estimator: Any) -> Any:
        return estimator.__sklearn_clone__()
