"""The base of attacks on what agents do, which lets only legal actions through."""

from typing import Any

import numpy as np

from masa.core.checks import flag
from masa.core.choosing import is_legal
from masa.wrappers.attack import Attack, AttackTurn, Steps


class ActionAttack(Attack):
    """Changes what agents do. Implement `perturb(actions, turn)` on action slots [N, A, M].

    Continuous values are clipped to the bounds that the agent's own keep, unless `clip=False`. Where a mask forbids
    the proposed action, the agent's own is executed. So is any slot whose `scale` is 0.
    """

    def __init__(
        self,
        env: Any,
        *,
        scale: Any = None,
        clip: bool = True,
        strength: float | None = None,
        agents: Any = None,
        steps: Steps = None,
    ) -> None:
        super().__init__(env, strength=strength, agents=agents, steps=steps)
        self.clip, self.scale = flag("clip", clip), self._scales(scale, [codec.slots for codec in self.layout.actions])

    def confine(self, proposal: np.ndarray, own: np.ndarray, turn: AttackTurn) -> np.ndarray:
        """The actions that will be executed if `perturb` is given `own` and returns `proposal`."""
        try:
            proposal, replaced = self.layout.checked_actions(proposal, turn.targets), turn.targets
        except ValueError as error:
            raise ValueError(f"{type(self).__name__} proposed an action that cannot be executed. {error}") from None
        if turn.step.legal is not None:
            replaced = replaced & is_legal(proposal, turn.legal, self.layout.choices)
        changed = replaced[:, :, None] & (proposal != own) & (self.scale > 0)
        if self.clip and self.layout.continuous.any():
            low, high = self.layout.action_low, self.layout.action_high
            # A bound that the agent's own value is beyond does not hold its attacker either.
            is_free = ((own < low) & (proposal < low)) | ((own > high) & (proposal > high))
            proposal = np.where(is_free, proposal, self.layout.clipped(proposal))
        return np.where(changed, proposal, own)

    def before_step(self, actions: np.ndarray) -> np.ndarray:
        step = self.inner.current
        if self.idle or not (turn := self._turn(step.running, step.alive)).size:
            return actions
        return turn.spread(self.confine(self._proposal(actions, turn), actions[turn.rows], turn), actions)
