"""The traffic environment: its arguments, spaces and budgets."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from masa.adapters.engine import EngineSimulator
from masa.core.agent_spaces import AgentSpaces
from masa.core.checks import count, number
from masa.core.files import Location
from masa.core.labels import LabelTable
from masa.envs.traffic import labels, world
from masa.envs.traffic.grid import Grid
from masa.envs.traffic.own_files import OwnFiles

_USUAL_SIDE, _LONGEST_SIDE, _USUAL_FLOW = 2, 16, 300
_DAY = 86_400


class TrafficGrid(EngineSimulator):
    """Each signalised junction chooses its next green phase, and loses 1 a step for each vehicle that waits for it.

    Args:
        rows: Of junctions in the generated grid; 2 by default.
        columns: Likewise.
        flow: The mean vehicles an hour at each entry to the grid; 300 by default.
        network: A `.net.xml` file to use in place of the grid.
        routes: Its `.rou.xml` file, or a list of them.
        begin: The second of those routes at which an episode begins; by default, the first departure.
        max_cycles: Steps until truncation.
        step_seconds: Between choices.
        yellow_seconds: At each change of phase.
        least_green: The seconds for which a phase shows before it may change.
        queue_limit: More waiting vehicles than this for one lane are a `long_queue`.
        wait_limit: More seconds than this of waiting for one signal are a `long_wait`.
        render_mode: `"rgb_array"` makes `render()` return a picture.
    """

    alone = True
    statistics = world.STATISTICS

    def __init__(
        self,
        rows: int | None = None,
        columns: int | None = None,
        flow: float | None = None,
        network: Location | None = None,
        routes: Location | Sequence[Location] | None = None,
        begin: float | None = None,
        max_cycles: int = 120,
        step_seconds: int = 5,
        yellow_seconds: int = 3,
        least_green: int = 5,
        queue_limit: float = 10,
        wait_limit: float = 90,
        render_mode: str | None = None,
    ) -> None:
        rules = world.Rules(
            count("step_seconds", step_seconds, 1, 600),
            count("yellow_seconds", yellow_seconds, 1, 60),
            count("least_green", least_green, 1, 600),
            number("queue_limit", queue_limit, 0),
            number("wait_limit", wait_limit, 0),
        )
        self.max_cycles = count("max_cycles", max_cycles, high=_DAY // rules.step_seconds)
        seconds = self.max_cycles * rules.step_seconds
        source: Grid | OwnFiles
        if network is None and routes is None:
            if begin is not None:
                raise ValueError("begin is for your own routes. Give network= and routes=, or leave it out.")
            source = Grid(
                count("rows", _USUAL_SIDE if rows is None else rows, 1, _LONGEST_SIDE),
                count("columns", _USUAL_SIDE if columns is None else columns, 1, _LONGEST_SIDE),
                number("flow", _USUAL_FLOW if flow is None else flow, 1, 3600),
                seconds,
            )
        elif (rows, columns, flow) != (None, None, None):
            raise ValueError("rows, columns and flow describe the generated grid. Leave them out with your own files.")
        else:
            source = OwnFiles(network, routes, begin, seconds)
        sizes = {agent: world.observed(*size) for agent, size in source.sizes.items()}
        super().__init__(
            "traffic_grid",
            AgentSpaces(
                {agent: spaces.Box(0, np.inf, (size,), np.float32) for agent, size in sizes.items()},
                {agent: spaces.Discrete(phases) for agent, (_, phases) in source.sizes.items()},
            ),
            spaces.Box(0, np.inf, (sum(sizes.values()),), np.float32),
            functools.partial(world.SumoEngine, source, rules),
            horizon=self.max_cycles,
            label_table=LabelTable.of_bits(labels.LABELS),
            factors=world.FACTORS,
            render_mode=render_mode,
        )

    def _allowance(self, team: tuple[Any, ...]) -> tuple[float, float]:
        """A junction may be unsafe in a tenth of the steps, and the team in a twentieth on average."""
        return self.max_cycles / 10, len(self._sharing(team)) * self.max_cycles / 20

    def learner_defaults(self, algorithm: str) -> Mapping[str, Any]:
        """A junction's own queues say far more about its choice than the whole town's do."""
        common = {"steps": 30_000, "discount": 0.9}
        if "ppo" not in algorithm:
            return common
        return common | {
            "num_envs": 8,
            "rollout": 32,
            "learning_rate": 3e-3,
            "entropy": 0.01,
            "team_reward": False,
        }
