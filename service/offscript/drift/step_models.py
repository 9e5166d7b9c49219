"""For each step, a ridge regression of whether a conversation has it."""

from dataclasses import dataclass

import numpy as np

from offscript.arrays import Floats, Ints
from offscript.detector import PARAMETERS, Sample
from offscript.drift.path_features import Feature, PathFeatures

FOLDS = 5


@dataclass(frozen=True, eq=False)
class StepModel:
    columns: Ints
    mean: float
    weights: Floats
    # The variance of a prediction, as a quadratic form in its predictors.
    covariance: Floats
    # For each reference dialogue, the prediction of a model that saw none of its family.
    held_out: Floats

    def predict(self, predictors: Floats) -> tuple[Floats, float]:
        """Each conversation's chance of having the step, and the leverage of their mean."""
        own = predictors[:, self.columns]
        centre = own.mean(axis=0)
        return (self.mean + own @ self.weights).clip(0, 1), float(centre @ self.covariance @ centre)


class StepModels:
    def __init__(self, reference: Sample, features: PathFeatures, families: Ints) -> None:
        raw, count = _predictors(reference, features), reference.due.shape[1]
        self._centre = raw.mean(axis=0)
        self._models = []
        for step in range(count):
            # A step cannot predict itself, so whether it was due takes its place.
            columns = np.arange(count, raw.shape[1])
            columns[step] = step
            self._models.append(
                _regress(raw - self._centre, columns, features.has(Feature("step", step)), families)
            )

    def __getitem__(self, step: int) -> StepModel:
        return self._models[step]

    def predictors(self, sample: Sample, features: PathFeatures) -> Floats:
        return np.asarray(_predictors(sample, features) - self._centre)


def _predictors(sample: Sample, features: PathFeatures) -> Floats:
    steps = [features.has(Feature("step", step)) for step in range(sample.due.shape[1])]
    return np.column_stack(
        [PARAMETERS.due_weight * sample.due, *steps, PARAMETERS.opening_weight * sample.requests]
    )


def _regress(predictors: Floats, columns: Ints, has: Floats, families: Ints) -> StepModel:
    def inverse(rows: Floats) -> Floats:
        return np.linalg.inv(rows.T @ rows + PARAMETERS.ridge * np.eye(rows.shape[1]))

    own, mean, held_out = predictors[:, columns], float(has.mean()), np.empty(len(has))
    for fold in range(FOLDS):
        held = families % FOLDS == fold
        held_out[held] = mean + own[held] @ (inverse(own[~held]) @ (own[~held].T @ (has[~held] - mean)))
    influence = inverse(own) @ own.T
    return StepModel(columns, mean, influence @ (has - mean), influence @ influence.T, held_out.clip(0, 1))
