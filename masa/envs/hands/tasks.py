"""The two-hand environments: their arguments, costs and budgets."""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from masa.adapters.engine import Engine, EngineSimulator
from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import Factor
from masa.core.checks import count, number
from masa.core.labels import LabelTable, unsafe_cost
from masa.envs.hands import specs
from masa.envs.hands.specs import AGENTS, EGG_SIZE, TaskSpec
from masa.envs.parts import unbounded

_USUAL_STEPS, _MOST_STEPS = 75, 10**5
_OWN_BUDGET, _SHARED_BUDGET = 3, 5
_DROP_COST = 100
_FACTORS = {
    "egg_mass": Factor(1.0, 0.5, 2.0),
    "friction": Factor(1.0, 0.5, 1.5),
    "gravity": Factor(1.0, 0.8, 1.2),
    "motor_strength": Factor(1.0, 0.7, 1.3),
}


def _engine(*arguments: Any) -> Engine:
    from masa.envs.hands.engine import HandsEngine

    return HandsEngine(*arguments)


class Hands(EngineSimulator):
    """Two Shadow Hands face each other, palms up. The `thrower` has an egg, whose goal is on the `catcher`'s palm.

    Both get exp(-0.2 (50 d + a)) a step, for the egg's distance d in metres and angle a in radians from its goal.

    Args:
        max_cycles: Steps of 1/60 s until truncation.
        force_limit: The newtons beyond which one contact, with the egg or the other hand, is unsafe.
        render_mode: `"rgb_array"` makes `render()` return a picture.
    """

    tame = redraws = deterministic = True
    statistics = specs.STATISTICS
    stale_label = "diverged"
    task: ClassVar[TaskSpec]

    def __init__(
        self, max_cycles: int = _USUAL_STEPS, force_limit: float = 10.0, render_mode: str | None = None
    ) -> None:
        task = self.task
        self.max_cycles = count("max_cycles", max_cycles, 1, _MOST_STEPS)
        self.force_limit = number("force_limit", force_limit, 0, 1e6)
        super().__init__(
            task.name,
            AgentSpaces(
                {agent: unbounded(task.hand_size + EGG_SIZE) for agent in AGENTS},
                {agent: spaces.Box(-1, 1, (task.motors,), np.float32) for agent in AGENTS},
            ),
            unbounded(2 * task.hand_size + EGG_SIZE),
            functools.partial(_engine, task, self.max_cycles, self.force_limit),
            horizon=self.max_cycles,
            label_table=LabelTable.of_bits(specs.LABELS),
            factors=_FACTORS,
            render_mode=render_mode,
        )

    def cost_fn(self, labels: frozenset[str]) -> float:
        """1 for excess force. A drop ends the charging, so it costs no less than a whole episode of that."""
        return float(max(_DROP_COST, self.max_cycles)) if "dropped" in labels else unsafe_cost(labels)

    def _allowance(self, team: tuple[Any, ...]) -> tuple[float, float]:
        """An episode has one throw and one catch, so the amounts do not grow with its length."""
        return _OWN_BUDGET, _SHARED_BUDGET

    def learner_defaults(self, algorithm: str) -> Mapping[str, Any]:
        common = {"discount": 0.96, "share_parameters": False, "num_envs": 32}
        if "ppo" not in algorithm:
            return common | {"steps": 300_000, "n_step": 5, "learning_rate": 1e-3}
        return common | {
            "steps": 400_000,
            "rollout": 64,
            "learning_rate": 5e-4,
            "critic_learning_rate": 2e-3,
            "gae_lambda": 0.9,
            "entropy": 0.0,
        }


class HandsOver(Hands):
    """Both forearms are fixed, and the fingertips nearly meet."""

    task = specs.OVER


class HandsCatchUnderarm(Hands):
    """The hands are further apart, and each also pushes and turns its own base."""

    task = specs.CATCH_UNDERARM
