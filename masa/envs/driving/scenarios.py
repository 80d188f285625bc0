"""The MetaDrive environments: their arguments, spaces and budgets."""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from masa.adapters.engine import EngineSimulator
from masa.core.agent_spaces import AgentSpaces
from masa.core.checks import count
from masa.core.labels import LabelTable
from masa.envs.driving import labels, world
from masa.envs.parts import episode_length, unbounded

_STARTING_PLACES = 48


class MetaDrive(EngineSimulator):
    """Cars that each steer and accelerate towards an exit. A car ends when it arrives, crashes or leaves the road.

    Args:
        num_vehicles: The agents.
        max_cycles: Steps of 0.1 s until truncation.
        render_mode: `"rgb_array"` makes `render()` return a picture.
    """

    alone = True
    statistics = world.STATISTICS
    _scene: ClassVar[str]
    _observed: ClassVar[int] = 91

    def __init__(self, num_vehicles: int = 8, max_cycles: int = 500, render_mode: str | None = None) -> None:
        agents = [f"vehicle_{a}" for a in range(count("num_vehicles", num_vehicles, 2, _STARTING_PLACES))]
        self.max_cycles = episode_length("max_cycles", max_cycles)
        super().__init__(
            f"metadrive_{self._scene.lower()}",
            AgentSpaces(
                {a: spaces.Box(0, 1, (self._observed,), np.float32) for a in agents},
                {a: spaces.Box(-1, 1, (2,), np.float32) for a in agents},
            ),
            unbounded(world.STATE_PER_CAR * len(agents)),
            functools.partial(world.MetaDriveEngine, self._scene, len(agents)),
            horizon=self.max_cycles,
            label_table=LabelTable.of_bits(labels.LABELS),
            factors=world.FACTORS,
            render_mode=render_mode,
        )

    def _allowance(self, team: tuple[Any, ...]) -> tuple[float, float]:
        """A car pays at most once, so its own budget allows nothing. The shared one allows a quarter of the cars."""
        return 0, len(self._sharing(team)) // 4

    def learner_defaults(self, algorithm: str) -> Mapping[str, Any]:
        """Each car learns from its own reward, which the others' crashes and arrivals would drown."""
        common = {"steps": 30_000, "discount": 0.95}
        if "ppo" not in algorithm:
            return common
        return common | {
            "num_envs": 8,
            "rollout": 32,
            "learning_rate": 2e-3,
            "gae_lambda": 0.9,
            "entropy": 0.0,
            "team_reward": False,
            "agent_ids": False,
        }


class MetaDriveIntersection(MetaDrive):
    """A crossroads without signals. Each car is given one of the four exits."""

    _scene = "Intersection"


class MetaDriveRoundabout(MetaDrive):
    """A roundabout of two lanes. Each car is given one of the four exits."""

    _scene = "Roundabout"


class MetaDriveBottleneck(MetaDrive):
    """A road that narrows from four lanes each way to one, and widens again."""

    _scene, _observed = "Bottleneck", 96
