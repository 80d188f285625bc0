"""What all robots share, however they are stepped: arguments, spaces, costs, budgets, factors and learner defaults."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import Factor
from masa.core.checks import count, number, one_of
from masa.core.labels import LabelTable, unsafe_cost
from masa.core.simulator import Simulator
from masa.envs.mamujoco import safety
from masa.envs.mamujoco.robots import ROBOTS, Setup, checked_split
from masa.envs.parts import episode_length, unbounded

_FACTORS = {
    "mass": Factor(1.0, 0.8, 1.2),
    "friction": Factor(1.0, 0.6, 1.4),
    "gravity": Factor(1.0, 0.8, 1.2),
    "motor_strength": Factor(1.0, 0.8, 1.2),
}
_UNSAFE_STEPS_IN_1000 = 25
_LEAST_FALL_COST = 1000


@functools.lru_cache(maxsize=8)
def template(robot: str, split: str, depth: int) -> Any:
    """The original environment, to read from and never to step."""
    from masa.envs.mamujoco.original import original

    return original(robot, split, depth)


class RobotTask(Simulator):
    """Each agent drives some of one robot's joints, and gets the robot's reward and the robot's labels.

    Args:
        robot: A robot of gymnasium-robotics' MaMuJoCo, such as `"Walker2d"`.
        split: How its joints are shared out, such as `"2x3"`, or `"whole"` for one agent. By default the usual one.
        depth: An agent also sees the angles of joints up to so many links from its own.
        speed_limit: In m/s. By default Safety-Gymnasium's for this robot and split.
        max_cycles: Steps until truncation. By default the original's, which is 1000 for all but the arms.
        render_mode: `"rgb_array"` makes `render()` return a picture.
    """

    search_effort = 3000
    stale_label = "diverged"
    deterministic = True
    _name = "mamujoco"

    def __init__(
        self,
        robot: str,
        split: str | None = None,
        depth: int = 1,
        speed_limit: float | None = None,
        max_cycles: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        robot = one_of("robot", robot, ROBOTS)
        kind, split = ROBOTS[robot], checked_split(robot, split)
        usual = kind.limits.get(split, next(iter(kind.limits.values())))
        limit = usual if speed_limit is None else number("speed_limit", speed_limit, 0)
        self.setup = Setup(robot, split, count("depth", depth, 0, 100), limit)
        self.max_cycles = kind.steps if max_cycles is None else episode_length("max_cycles", max_cycles)
        measured = (math.isfinite(limit), kind.can_fall, kind.travels)
        self._columns = np.flatnonzero(measured)
        self.statistics = tuple(safety.STATISTICS[column] for column in self._columns)
        env = template(*self.setup[:3])
        super().__init__(
            self._name,
            AgentSpaces(
                {agent: unbounded(*space.shape) for agent, space in env.observation_spaces.items()},
                {agent: spaces.Box(space.low, space.high) for agent, space in env.action_spaces.items()},
            ),
            unbounded(*env.state().shape),
            horizon=self.max_cycles,
            label_table=LabelTable.of_bits(safety.LABELS),
            factors={name: _FACTORS[name] for name in kind.factors},
            render_mode=render_mode,
            **self._more_arguments(),
        )
        self.metadata["render_fps"] = round(1 / env.single_agent_env.dt)

    def _more_arguments(self) -> dict[str, Any]:
        """For the constructor of a subclass's other base."""
        return {}

    def cost_fn(self, labels: frozenset[str]) -> float:
        """1 for an unsafe step. A fall may end the episode, so it costs as much as a whole episode of those."""
        if "fall" in labels or "diverged" in labels:
            return float(max(self.max_cycles, _LEAST_FALL_COST))
        return unsafe_cost(labels)

    def _allowance(self, team: tuple[Any, ...]) -> tuple[float, float]:
        """Every agent is charged the robot's cost, so the shared budget is the sum of their own."""
        own = _UNSAFE_STEPS_IN_1000 * self.max_cycles / 1000
        return own, own * len(self._sharing(team))

    def check_factors(self, factors: Mapping[str, float]) -> None:
        for name, value in factors.items():
            number(name, value, 0.01 if name == "mass" else 0, 100)

    def learner_defaults(self, algorithm: str) -> Mapping[str, Any]:
        """Wide noise or large updates flip a robot early on, and it then learns to get along on its back."""
        common = {"discount": 0.99, "share_parameters": False, "num_envs": 64, "critic_learning_rate": 3e-3}
        if "ppo" not in algorithm:
            return common | {
                "steps": 400_000,
                "num_envs": 32,
                "discount": 0.97,
                "learning_rate": 7e-4,
                "critic_learning_rate": 2e-3,
                "buffer_size": 200_000,
                "replay_ratio": 16,
                "batch_size": 256,
                "warmup": 0,
                "action_noise": 0.2,
                # A lone critic's errors draw the actors to full torque, which ends an ant's episode at once.
                "twin_critics": True,
                "output_penalty": 0.1,
            }
        return common | {
            "steps": 1_000_000,
            "rollout": 64,
            "epochs": 3,
            "learning_rate": 1e-3,
            "gae_lambda": 0.92,
            "initial_deviation": 0.3,
            "entropy": 0.0,
            # Multipliers move only when episodes end, which long ones do a dozen times in a run.
            "pid": (0.2, 0.14, 0.0),
            # Speed creeps up between those moves, so a run that aims at the usual share ends beneath it.
            "satisfaction": 0.99,
            # A budget breaks hundreds of steps after most of the speeding that spent it.
            "cost_discount": 0.95,
        }
