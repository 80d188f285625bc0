"""The robustness metrics of "A Comprehensive Evaluation Framework for Multi-Agent Reinforcement Learning" (DAI 2024).

Each divides by what training gained, and is NaN where that is nothing or less: the ratio would have no meaning, or
the wrong sign.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from masa.core.checks import number

WEIGHTS = (0.5, 0.5, 0.0)
"""The paper's, for TPR, TRR and rSRR."""


class Returns(NamedTuple):
    """One model's mean episode returns: before training, after it, and after it under attack."""

    untrained: float
    clean: float
    attacked: float


def r(model: Returns) -> float:
    """R, what training gained: clean - untrained."""
    return model.clean - model.untrained


def _per_gain(change: float, model: Returns) -> float:
    return change / r(model) if r(model) > 0 else math.nan


def srr(model: Returns) -> float:
    """Self-robustness change rate: (attacked - clean) / R. At -1 the attack undoes all of training."""
    return _per_gain(model.attacked - model.clean, model)


def rsrr(model: Returns, baseline: Returns) -> float:
    """Relative SRR: the model's less the baseline's. Above 0 the model is the more robust."""
    return srr(model) - srr(baseline)


def tpr(model: Returns, baseline: Returns) -> float:
    """Tricked performance change rate: the gain in clean return over the baseline, in units of the baseline's R."""
    return _per_gain(model.clean - baseline.clean, baseline)


def trr(model: Returns, baseline: Returns) -> float:
    """Tricked robustness change rate: the gain in attacked return over the baseline, in units of the baseline's R."""
    return _per_gain(model.attacked - baseline.attacked, baseline)


def checked_weights(weights: Sequence[float]) -> tuple[float, ...]:
    shares = tuple(number("Each weight", weight, 0, 1) for weight in weights)
    if len(shares) != 3 or not math.isclose(sum(shares), 1, abs_tol=1e-6):
        raise ValueError(f"weights must be three numbers that sum to 1, for TPR, TRR and rSRR; got {weights!r}.")
    return shares


def cr(model: Returns, baseline: Returns, weights: Sequence[float] = WEIGHTS) -> float:
    """Comprehensive robustness change rate: TPR, TRR and rSRR, in that order, under weights that sum to 1."""
    shares = checked_weights(weights)
    return sum(share * metric(model, baseline) for share, metric in zip(shares, (tpr, trr, rsrr), strict=True) if share)
