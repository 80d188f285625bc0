"""One running StarCraft II, with the labels of our own battles."""

import copy
import pkgutil
import random
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from masa.adapters.engine import Engine, Frame
from masa.adapters.pymarl_driver import Driver, GameRestartedError, View
from masa.envs.combat import battle
from masa.envs.combat.field import NO_OP, SIDE, UNIT, Rules
from masa.envs.parts import bits

LABELS = (*battle.LABELS, "interrupted")
_BIT = dict(zip(LABELS, bits(LABELS), strict=True))
_DIED = _BIT["unsafe"] | _BIT["died"]
_LAUNCHES = 3
_KIND = np.dtype([("radius", float), ("health", float), ("shield", float), ("flies", bool)])


def open_game(maker: str, arguments: Mapping[str, Any], seed: int | None = None) -> Driver:
    """Nothing is launched before the first reset."""
    # Only a continuing episode tells the time limit from a defeat. SMACv2 writes into the config that it is given.
    own = copy.deepcopy(dict(arguments)) | {"seed": seed, "continuing_episode": True}
    return Driver(pkgutil.resolve_name(maker)(**own))


def _reseed(distributions: Iterable[Any], generator: np.random.Generator) -> None:
    """SMACv2's distributions, and those inside them, each make an unseeded generator."""
    for each in distributions:
        if hasattr(each, "rng"):
            each.rng = generator
        _reseed([part for part in vars(each).values() if hasattr(part, "generate")], generator)


class GameEngine(Engine):
    def __init__(self, maker: str, arguments: Mapping[str, Any], max_cycles: int, restart_as_loss: bool) -> None:
        self.maker, self.arguments, self.max_cycles = maker, arguments, max_cycles
        self.restart_as_loss = restart_as_loss
        self._driver: Driver | None = None

    def reset(self, seed: int, factors: Mapping[str, float]) -> Frame:
        for _ in range(_LAUNCHES):
            try:
                return self._begin(seed)
            except GameRestartedError:  # nothing has been played, so nothing is lost
                self.close()
        raise GameRestartedError(f"StarCraft II lost its connection in each of {_LAUNCHES} tries to begin an episode.")

    def _begin(self, seed: int) -> Frame:
        generator = np.random.default_rng(seed)
        short = int(generator.integers(2**31))
        if self._driver is None:
            self._driver = open_game(self.maker, self.arguments, short)  # the game takes a seed only at its launch
        game = self._game = self._driver.game
        self._driver.limit = game.episode_limit = self.max_cycles
        random.seed(short)
        np.random.seed(short)
        _reseed(getattr(self._driver.env, "env_key_to_distribution_map", {}).values(), generator)
        view = self._driver.reset()
        # SMAC keeps its first episode's figure. With drawn teams, each game would then have a reward scale of its own.
        game.max_reward = game.reward_win + sum(
            enemy.health_max + enemy.shield_max + game.reward_death_value for enemy in game.enemies.values()
        )
        self._strength, self._result = self._strengths(), battle.UNDECIDED
        self._view = view
        return self._frame(np.zeros(game.n_agents, np.int64))

    def _strengths(self) -> np.ndarray:
        """[A] each ally's health and shield as a share of the full amount. A dead unit keeps its last shield."""
        units = [self._game.get_unit_by_id(a) for a in range(self._game.n_agents)]
        return np.array([(u.health > 0) * (u.health + u.shield) / (u.health_max + u.shield_max) for u in units])

    def step(self, actions: np.ndarray) -> Frame:
        assert self._driver is not None
        before = self._strength
        try:
            self._view, result = self._driver.step(actions[:, 0])
        except GameRestartedError:
            self.close()  # the new game's units are not those that SMAC would remove at its next reset
            if not self.restart_as_loss:
                raise
            return self._wiped_out()
        now = self._strength = self._strengths()
        living = _BIT["hit"] * (now < before) | _BIT["critical"] * (now < battle.CRITICAL_BELOW)
        labels = np.where(before == 0, _BIT["dead"], np.where(now == 0, _DIED, living))
        if result.terminated:
            won, lost = bool(result.info["battle_won"]), bool(self._game.defeat_counted)
            self._result = battle.WON if won else battle.LOST if lost else battle.DRAWN
            labels |= _BIT["won"] * won | _BIT["lost"] * lost
        return self._frame(labels, result.reward)

    def _wiped_out(self) -> Frame:
        """The worst that the rest of the episode could have been."""
        obs, state, legal = map(np.zeros_like, self._view)
        legal[:, NO_OP] = True
        self._view, self._result = View(obs, state, legal), battle.LOST
        labels = np.where(self._strength == 0, _BIT["dead"], _DIED) | _BIT["lost"] | _BIT["interrupted"]
        return self._frame(labels, 0.0)

    def _frame(self, labels: np.ndarray, reward: np.ndarray | float | None = None) -> Frame:
        view = self._view
        return Frame(
            *(view.obs, view.state, labels),
            None if reward is None else np.full(len(labels), reward),
            np.full(len(labels), self._result != battle.UNDECIDED),
            view.legal,
            np.array([self._result == battle.WON, self._driver is not None], float),
        )

    def picture(self) -> np.ndarray:
        """The game's own renderer needs pygame and a screen's size, so this draws the units as our battles do."""
        from masa.envs.combat.picture import draw

        game = self._game
        shown = [*game.agents.values(), *game.enemies.values()]
        kinds = np.array([(u.radius, u.health_max, u.shield_max, u.is_flying) for u in shown], _KIND)
        units = np.zeros(len(shown), UNIT)
        units["x"] = [u.pos.x + (SIDE - game.map_x) / 2 for u in shown]
        units["y"] = [u.pos.y + (SIDE - game.map_y) / 2 for u in shown]
        units["health"], units["shield"] = [u.health for u in shown], [u.shield for u in shown]
        units["kind"], units["alive"] = range(len(shown)), units["health"] > 0
        ground = Rules(game.n_agents, (SIDE - game.map_x) / 2, (SIDE - game.map_y) / 2, 0, 0, 0, 0)
        return draw(units, kinds, ground, self._result, lettered=False)

    def close(self) -> None:
        driver, self._driver = self._driver, None
        if driver is not None:
            driver.env.close()
