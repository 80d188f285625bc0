"""The installed package's scenarios, loaded without its top level, which needs the old `gym`."""

import functools
import importlib
import importlib.metadata
import importlib.util
import sys
from collections.abc import Mapping
from typing import Any

from masa.envs.football.scene import METRES

VERSION = "2.10.2"
_ALIAS = "_masa_gfootball_scenarios"
_GOAL_LINE, _TOUCHLINE = 1.0, 0.42


@functools.cache
def engine_module() -> Any:
    """`gfootball_engine`, in the one version whose saved states `referee.py` can read."""
    package = importlib.metadata.distribution("gfootball")
    if package.version != VERSION:
        raise RuntimeError(
            f"Football needs gfootball {VERSION}, not {package.version}. Run: python -m masa.envs.football.build"
        )
    path = str(package.locate_file("gfootball/scenarios/__init__.py"))
    spec: Any = importlib.util.spec_from_file_location(_ALIAS, path)
    sys.modules[_ALIAS] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[_ALIAS])
    return importlib.import_module("gfootball_engine")


class _Builder:
    """Takes a scenario's calls, whose names are the package's, and moves the defenders as the factors say."""

    def __init__(self, factors: Mapping[str, float]) -> None:
        self._engine = engine_module()
        self._config = self._engine.ScenarioConfig.make()
        self._back, self._aside = factors["defence_depth"] / METRES[0], factors["defence_side"] / METRES[1]

    def config(self) -> Any:
        return self._config

    def SetBallPosition(self, x: float, y: float) -> None:
        self._config.ball_position[0], self._config.ball_position[1] = x, y

    def SetTeam(self, team: Any) -> None:
        self._defending = team == self._engine.e_Team.e_Right

    def AddPlayer(self, x: float, y: float, role: Any) -> None:
        if self._defending and role != self._engine.e_PlayerRole.e_PlayerRole_GK:
            # Each side is placed as it sees the pitch, with its own goal at x = -1.
            x, y = max(x - self._back, -_GOAL_LINE), min(max(y - self._aside, -_TOUCHLINE), _TOUCHLINE)
        team = self._config.right_team if self._defending else self._config.left_team
        team.append(self._engine.FormationEntry(x, y, role, False, True))


def configuration(scenario: str, agents: int, seed: int, factors: Mapping[str, float]) -> Any:
    """The engine's settings for one episode, which a reset uses up. `seed` has 32 bits."""
    builder = _Builder(factors)
    importlib.import_module(f"{_ALIAS}.{scenario}").build_scenario(builder)
    config = builder.config()
    config.left_agents, config.right_agents = agents, 0
    config.left_team_difficulty, config.right_team_difficulty = factors["team_skill"], factors["opponent_skill"]
    # As in the original, the side that the engine moves first alternates with the seed.
    config.game_engine_random_seed, config.reverse_team_processing = seed, seed % 2 == 1
    return config
