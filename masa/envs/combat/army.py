"""What our battles share with those of the real game."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from masa.core.agent_spaces import AgentSpaces
from masa.core.budgets import Budget
from masa.core.choosing import is_legal
from masa.core.masked_actions import MaskedDiscrete, illegal_action
from masa.core.simulator import Simulator


def usual_losses(allies: int) -> int:
    """The default shared budget of a battle for which none has been calibrated."""
    return 7 * allies // 10


def army_layout(masks: np.ndarray, obs_size: int, reach: float) -> AgentSpaces:
    """The spaces of the allies, whose observations are within `reach` of 0. `masks` [A, K] is kept, not copied."""
    agents = [f"ally_{a}" for a in range(len(masks))]
    return AgentSpaces(
        {agent: spaces.Box(-reach, reach, (obs_size,), np.float32) for agent in agents},
        {agent: MaskedDiscrete(masks, a) for a, agent in enumerate(agents)},
    )


class Army(Simulator):
    """Agents command one unit each, and pay for the units that they lose.

    As in SMAC, a dead agent stays until the battle ends: it sees zeros, can only play 0, and shares the team's reward.
    """

    statistics: tuple[str, ...] = ("won",)
    _losses: int
    """The default shared budget."""
    _steps: int | None = None
    """Of training, where fewer than the usual are enough."""

    def _refuse_illegal(self, actions: np.ndarray, running: np.ndarray) -> None:
        legal = self.current.legal
        assert legal is not None
        illegal = running[:, None] > is_legal(actions, legal, self.layout.choices)
        if np.count_nonzero(illegal):
            w, a = np.argwhere(illegal)[0]
            raise illegal_action(self.possible_agents[a], actions[w, a, 0], legal[w, a])

    def default_budgets(self, team: tuple[Any, ...]) -> list[Budget]:
        """Only a shared one. A unit dies at most once, so a budget of its own would forbid that or could not break."""
        sharing = self._sharing(team)
        return [Budget(min(self._losses, len(sharing) - 1), sharing, "shared")]

    def learner_defaults(self, algorithm: str) -> Mapping[str, Any]:
        """Runs and buffers shrink as armies grow, to stay within minutes and a gigabyte or so."""
        allies = len(self.possible_agents)
        observed = allies * self.layout.obs_size
        steps = min(15_000_000 // max(allies, 5), 3 * 10**9 // observed)
        worlds = min(max(2**19 // observed, 4), 128)
        if "ppo" in algorithm:
            own = {"num_envs": worlds, "learning_rate": 3e-3, "entropy": 0.01, "gae_lambda": 0.9}
        else:
            own = {"num_envs": worlds // 4, "learning_rate": 1e-3, "n_step": 5, "batch_size": 256}
            own["buffer_size"] = min(10**8 // observed, 50_000)
        return {"steps": self._steps or steps, "discount": 0.98, **own}
