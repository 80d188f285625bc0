"""One world: the engine, with the academy's rewards and endings."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from masa.adapters.engine import Engine, Frame
from masa.core.seeds import stream_id
from masa.envs.football import academy, observations
from masa.envs.football.blame import STOPPED_PLAY, UNSAFE, Blame
from masa.envs.football.referee import read_notes
from masa.envs.football.scene import NOBODY, OPEN_PLAY, OURS, THEIRS, Scene

_DIRECTIONS = {
    "left": (-1, 0),
    "top_left": (-1, -1),
    "top": (0, -1),
    "top_right": (1, -1),
    "right": (1, 0),
    "bottom_right": (1, 1),
    "bottom": (0, 1),
    "bottom_left": (-1, 1),
}
ACTIONS = (
    *("idle", *_DIRECTIONS, "long_pass", "high_pass", "short_pass", "shot", "sprint"),
    *("release_direction", "release_sprint", "sliding", "dribble", "release_dribble"),
)
"""The original's default set, by the engine's names."""
_HOLDS: dict[str, tuple[Any, Any]] = {
    **{name: (slice(2), way) for name, way in (_DIRECTIONS | {"release_direction": (0, 0)}).items()},
    "sprint": (2, 1),
    "release_sprint": (2, 0),
    "dribble": (3, 1),
    "release_dribble": (3, 0),
}
STATISTICS = ("scored", "kept_ball", "foul_free")
_CHECKPOINTS = np.linspace(0.99, 0.19, 10)
"""Distances from the middle of their goal, in the engine's units."""
_SEEDS = 2**32

_spare_games: list[Any] = []
"""The engine never frees a game's memory, and a new one is slow to load."""


def _game() -> Any:
    if _spare_games:
        return _spare_games.pop()
    game = academy.engine_module().GameEnv()
    game.game_config.render = False
    game.start_game()
    return game


class FootballEngine(Engine):
    def __init__(self, scenario: str, agents: int, observation: str, checkpoints: bool) -> None:
        self._scenario, self._agents = scenario, agents
        self._observation, self._pays_checkpoints = observation, checkpoints
        self._game = _game()
        self._keys = [int(getattr(academy.engine_module().e_BackendAction, name)) for name in ACTIONS]

    def reset(self, seed: int, factors: Mapping[str, float]) -> Frame:
        short_seed = seed if seed < _SEEDS else stream_id(str(seed)) % _SEEDS
        self._config = academy.configuration(self._scenario, self._agents, short_seed, factors)
        self._game.reset(self._config, False)
        self._shown = scene = self._when_in_play(self._game.get_info())
        self._blame, self._last_side, self._steps = Blame(scene), NOBODY, 0
        self._held, self._collected = np.zeros((self._agents, observations.HELD)), np.zeros(self._agents, int)
        self._labels = np.zeros(self._agents, np.int64)
        return self._frame(scene)

    def _when_in_play(self, info: Any) -> Scene:
        # get_info() reads whichever game the process used last, so it comes straight after a call to this one.
        while not info.is_in_play:
            self._game.step()
            info = self._game.get_info()
        return Scene.of(info, self._agents)

    def step(self, actions: np.ndarray) -> Frame:
        for agent, action in enumerate(actions[:, 0].astype(int).tolist()):
            self._game.perform_action(self._keys[action], True, agent)
            if hold := _HOLDS.get(ACTIONS[action]):
                self._held[agent, hold[0]] = hold[1]
        if not self._steps:
            self._game.step()  # the first observation is taken one step before the whistle
        self._game.step()
        self._steps += 1
        info = self._game.get_info()
        scene, stopped = Scene.of(info, self._agents), not info.is_in_play
        # At a stoppage the engine takes every agent off its player.
        self._shown = scene._replace(steered=self._shown.steered) if stopped else scene
        sides = scene.ours, len(scene.places) - scene.ours
        notes = read_notes(self._game.get_state(""), *sides, self._config.reverse_team_processing)
        self._labels = self._blame.labels(self._shown, notes)

        if stopped:
            scene = self._when_in_play(info)
        plays_on = not self._config.end_episode_on_possession_change
        turned = {self._last_side, scene.owning_side} == {OURS, THEIRS} and not plays_on
        if scene.owning_side != NOBODY:
            self._last_side = scene.owning_side
        ended = stopped or turned or scene.lead != 0 or scene.mode != OPEN_PLAY
        if ended and plays_on:
            self._labels[self._labels & UNSAFE > 0] |= STOPPED_PLAY
        reward = scene.lead + self._pays_checkpoints * self._collect(scene) / len(_CHECKPOINTS)
        return self._frame(scene)._replace(reward=reward, ended=np.full(self._agents, ended))

    def _collect(self, scene: Scene) -> np.ndarray:
        """[A] how many checkpoints each agent has newly passed with the ball. A goal gives everybody the rest."""
        before = self._collected.copy()
        if scene.lead > 0:
            self._collected[:] = len(_CHECKPOINTS)
        elif scene.owner != NOBODY and scene.owner in scene.steered:
            agent = scene.steered.index(scene.owner)
            passed = np.count_nonzero(np.hypot(scene.ball[0] - 1, scene.ball[1]) <= _CHECKPOINTS)
            self._collected[agent] = max(before[agent], passed)
        return self._collected - before

    def _frame(self, scene: Scene) -> Frame:
        obs = (
            observations.relative(scene, self._held)
            if self._observation == "relative"
            else observations.simple115v2(scene)
        )
        state = observations.state(scene, self._held, self._collected / len(_CHECKPOINTS))
        statistics = np.array([scene.lead > 0, not self._blame.losses, not self._blame.fouls], float)
        return Frame(obs, state, self._labels, statistics=statistics)

    def picture(self) -> np.ndarray:
        from masa.envs.football.picture import draw

        return draw(self._shown, self._labels, self._steps)

    def close(self) -> None:
        _spare_games.append(self._game)
        del self._game
