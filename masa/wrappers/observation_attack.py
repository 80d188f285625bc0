"""The base of attacks on what agents see, which holds them within their reach and the space's bounds."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import ByAgent
from masa.core.checks import flag, number
from masa.core.fork import Fork
from masa.core.observations import widened
from masa.core.step import Start, Step
from masa.wrappers.attack import Attack, AttackTurn, Steps, repeated
from masa.wrappers.confinement import confine


class ObservationAttack(Attack):
    """Changes what agents see. Implement `perturb(obs, turn)` on flat observations [N, A, D].

    Masks, padding and discrete parts stay as they are. The rest moves by at most `epsilon`, if given, and stays
    within the space's bounds unless `clip=False`. `scale` multiplies `epsilon` value by value, and protects those where
    it is 0. Step 0 is the observation that `reset` returns.
    """

    hides_truth = True
    fractional = True
    """False for attacks that only show values which the space already holds."""
    _touched: Any = None
    """[W, A] the agents whose latest observation was attacked."""
    _left_space = False

    def __init__(
        self,
        env: Any,
        *,
        epsilon: float | None = None,
        scale: Any = None,
        clip: bool = True,
        strength: float | None = None,
        agents: Any = None,
        steps: Steps = None,
    ) -> None:
        super().__init__(env, strength=strength, agents=agents, steps=steps)
        self.epsilon = math.inf if epsilon is None else number("epsilon", epsilon, low=0)
        self.idle = self.idle or self.epsilon == 0
        true = self.layout
        self._immovable = ", ".join(
            {name: None for a in self.attacked for name in true.observations[true.index[a]].immovable}
        )
        self._require(
            true.measured,
            f"the observations have no numeric Box part, only {self._immovable or 'constants'}",
            "Attack the actions instead.",
        )
        self.clip = bounded = flag("clip", clip)
        self._low = true.obs_low if bounded else np.where(true.measured, -np.inf, 0).astype(true.obs_dtype)
        self._high = true.obs_high if bounded else -self._low
        self.scale = self._scales(scale, [codec.size for codec in true.observations])
        self._low, self._high = (np.where(self.scale > 0, each, 0) for each in (self._low, self._high))
        self._require(self._low < self._high, "scale protects every value", "Give some value a scale above 0.")
        shown = self.observation_spaces
        changing = self.attacked if self.fractional and not self.idle else ()
        self._widened = {a for a in changing if widened(shown[a], bounded=bounded) != shown[a]}
        if self._widened:
            shown |= {agent: widened(shown[agent], bounded=bounded) for agent in self._widened}
            self.layout = AgentSpaces(shown, self.action_spaces)

    def _doubts(self) -> Iterator[str]:
        yield from super()._doubts()
        if self._immovable:
            yield (
                f"{type(self).__name__} moves only numeric Box parts that are not masks, so agents saw the true "
                f"{self._immovable}."
            )
        if self._left_space:
            yield (
                f"The environment gave observations outside their space, whose bounds {type(self).__name__} keeps to "
                "elsewhere. Declare the true bounds."
            )

    def fork_batch(self, fork: Fork) -> Self:
        twin = super().fork_batch(fork)
        twin._touched = fork.take(self._touched)
        return twin

    def _reach(self, turn: AttackTurn) -> np.ndarray:
        """[N] the most that a value may move in each world."""
        return repeated(self.epsilon, turn.size)

    def bounds(self, turn: AttackTurn) -> tuple[np.ndarray, ...]:
        """The truth [N, A, D], the lowest and highest values [A, D], each world's reach [N] and the scale [A, D]."""
        return turn.step.obs[turn.rows], self._low, self._high, self._reach(turn), self.scale

    def confine(self, proposal: np.ndarray, turn: AttackTurn) -> np.ndarray:
        """The observations that agents will be shown if `perturb` returns `proposal`."""
        true, _, _, reach, _ = bounds = self.bounds(turn)
        shown, finite, inside = confine(proposal, turn.targets, bounds)
        self._left_space |= not inside
        if finite:
            return shown
        odd = turn.targets[:, :, None] & (self._low < self._high) & ~(np.isfinite(true) & np.isfinite(proposal))
        if self.fractional and (odd & np.isfinite(true)).any():
            raise ValueError(f"{type(self).__name__} made an observation NaN or infinite.")
        # A reading such as a range sensor's infinity can be replaced, or shown again later, but not moved a little.
        replaced = np.isinf(reach)[:, None, None] & ~(self.fractional & np.isnan(proposal))
        return np.where(odd, np.where(replaced, proposal.clip(self._low, self._high), true), shown)

    def after_reset(self, step: Step, start: Start) -> Step:
        return self.shown(step, start.mask)

    def after_step(self, step: Step) -> Step:
        return self.shown(step, None if self.last is None else self.last.running)

    def shown(self, step: Step, worlds: np.ndarray | None) -> Step:
        if self.idle:
            return step
        turn = self._turn(worlds, step.present)
        shown = self.confine(self._proposal(step.obs, turn), turn) if turn.size else turn.obs
        self._touched = turn.spread(turn.targets, self._touched)
        return step.replace(obs=turn.spread(shown, None if self.last is None else self.last.obs))

    def observations(self, world: int) -> ByAgent:
        observations = self.inner.observations(world)
        if not (self.idle or (self._idle_at_zero and self._strengths is not None and self._strengths[world] == 0)):
            obs, touched = self.current.obs[world], self._touched[world].tolist()
            for a, agent in enumerate(self.layout.agents):
                if (touched[a] or agent in self._widened) and agent in observations:
                    observations[agent] = self.layout.observations[a].patch(observations[agent], obs[a])
        return observations
