"""The base of attacks on the rewards that agents learn from."""

import numpy as np

from masa.core.batched import ByAgent
from masa.core.step import Start, Step
from masa.wrappers.attack import Attack


class RewardAttack(Attack):
    """Changes the rewards that agents learn from. Implement `perturb(rewards, turn)` on [N, A]."""

    hides_truth = True

    def after_reset(self, step: Step, start: Start) -> Step:
        return step if start.mask is None else step.replace(reward=start.merge(step.reward, self.current.reward))

    def after_step(self, step: Step) -> Step:
        if self.idle or not (turn := self._turn(self.current.running, step.present, delay=1)).size:
            return step
        proposal = self._proposal(step.reward, turn)
        reward = np.where(turn.targets, proposal, step.reward[turn.rows])
        if not np.isfinite(reward).all():
            raise ValueError(f"{type(self).__name__} made a reward NaN or infinite.")
        return step.replace(reward=turn.spread(reward, step.reward))

    def outcome(self, world: int) -> tuple[ByAgent, ByAgent, ByAgent]:
        rewards, terminations, truncations = self.inner.outcome(world)
        shown, true = self.current.reward[world].tolist(), self.inner.current.reward[world].tolist()
        changed = {agent: shown[a] for a, agent in enumerate(self.layout.agents) if shown[a] != true[a]}
        return rewards | changed, terminations, truncations
