"""Default strengths in the units of an environment's own observations and actions."""

import functools
import math

import numpy as np

from masa.core.batched import BatchedEnv
from masa.core.step import Step
from masa.policies.base import Policy
from masa.rollout import play
from masa.wrappers.spec import AttackSpec


class Scales:
    """The scales of `env` as `victim` plays it. That of the observations takes the first 8 of `seeds` to measure."""

    def __init__(self, env: BatchedEnv, victim: Policy, seeds: np.ndarray, num_envs: int | None = None) -> None:
        self._env, self._victim, self._seeds, self._num_envs = env, victim, seeds[:8], num_envs

    def strengths(self, spec: AttackSpec) -> list[float]:
        """The strengths at which the attack is tried by default."""
        if spec.scale is None:
            return list(spec.strengths)
        return [min(float(f"{each * getattr(self, spec.scale):.3g}"), spec.most) for each in spec.strengths]

    @functools.cached_property
    def observation(self) -> float:
        """The power of ten nearest to the spread of the livelier observed values: 1 for positions of a few units."""
        seen: list[np.ndarray] = []

        def watch(step: Step, _: Step | None) -> None:
            if len(seen) < 200:
                shown = np.where(step.present[:, :, None], step.obs, np.nan)
                seen.append(shown[:, self._env.layout.measured][:, :10_000])

        play(self._victim, self._env, self._seeds, 1 if self._env.has_instances else self._num_envs, watch)
        readings = np.concatenate(seen).astype(np.float64)
        # Some sensors write the largest float where they mean infinity.
        usable = np.abs(readings) < 1e30
        values = np.ma.masked_array(np.where(usable, readings, 0), ~usable)
        if not values.count():
            return 1.0
        spreads, pooled = values.std(axis=0).filled(0), values.compressed()
        if not (pooled % 1).any():
            size = max(2 * pooled.std(), 1)  # flags and counts move by whole units, however rarely
        else:
            size = 2 * (np.quantile(spreads[spreads > 1e-9], 0.9) if (spreads > 1e-9).any() else pooled.std())
        return 10.0 ** round(math.log10(size)) if size > 0 else 1.0

    @property
    def action(self) -> float:
        """The median range of the continuous action values that have one."""
        ranges = (self._env.layout.action_high - self._env.layout.action_low)[self._env.layout.continuous]
        return float(np.median(ranges[np.isfinite(ranges)])) if np.isfinite(ranges).any() else 1.0
