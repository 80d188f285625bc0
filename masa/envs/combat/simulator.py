"""The base of the combat environments."""

import copy
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from gymnasium import spaces

from masa.core.actions import ActionCodec
from masa.core.checks import count, flag, number
from masa.core.fork import Fork
from masa.core.jit import over_worlds
from masa.core.labels import LabelTable
from masa.core.masked_actions import MaskedDiscrete
from masa.core.simulator import Outcome
from masa.envs.combat.army import Army, army_layout
from masa.envs.combat.battle import KILL_REWARD, LABELS, UNDECIDED, WIN_REWARD, WON, Scoring, fight
from masa.envs.combat.field import FIRST_TARGET, SIDE, UNIT, Rules
from masa.envs.combat.observations import observe, sizes, write_state
from masa.envs.combat.starts import start_units
from masa.envs.combat.units import FACTORS, HEAL, KINDS, kind_table
from masa.envs.parts import episode_length

MOST_UNITS = 100
"""On each side."""
_FULL_RETURN = 20.0
_MOST_LOOPS = 1000
"""In a step, so that a unit's 32-bit clock cannot overflow in the longest episode."""


class Options(NamedTuple):
    """The arguments that every battle takes, as the user gave them."""

    max_cycles: int
    step_mul: int
    jitter: float
    reward_sparse: bool
    reward_only_positive: bool
    reward_scale: bool
    render_mode: str | None

    def scoring(self) -> Scoring:
        only_positive = flag("reward_only_positive", self.reward_only_positive)
        if flag("reward_sparse", self.reward_sparse):
            return Scoring(0.0, 0.0, 1.0, -1.0, False)
        return Scoring(1.0, 0.0 if only_positive else -0.5, WIN_REWARD, 0.0, only_positive)


class Combat(Army):
    """A battle against a scripted enemy. A subclass says who fights and where they start."""

    deterministic = True
    _per_world = ("_units", "_result", "_max_reward")

    def __init__(
        self,
        name: str,
        allies: int,
        enemies: int,
        ally_kinds: Sequence[str],
        enemy_kinds: Sequence[str],
        options: Options,
        *,
        margins: tuple[float, float],
        losses: int,
        smacv2: bool,
    ) -> None:
        """The kinds are those that a side may have. `losses` is the default shared budget."""
        self.step_mul = count("step_mul", options.step_mul, 1, _MOST_LOOPS)
        self.max_cycles = episode_length("max_cycles", options.max_cycles)
        self.jitter = number("jitter", options.jitter, 0, SIDE)
        self.reward_scale = flag("reward_scale", options.reward_scale)
        self._weights, self._enemies, self._losses, self._smacv2 = tuple(options.scoring()), enemies, losses, smacv2
        present = [name for name in KINDS if name in (*ally_kinds, *enemy_kinds)]
        self._types = present if max(len(set(ally_kinds)), len(set(enemy_kinds))) > 1 else []
        shielded = any(KINDS[name].shield for name in present)
        self._rules = Rules(allies, *margins, self.step_mul, int(shielded), len(self._types), 2 * smacv2)
        self._constants = tuple(self._rules)
        heals = any(KINDS[name].weapon == HEAL for name in ally_kinds)
        self._masks = np.ones((allies, FIRST_TARGET + max(enemies, allies * heals)), np.int8)
        """[A, K] of the first world, shared with the action spaces."""
        obs_size, state_size = sizes(self._rules, enemies, self._masks.shape[1])
        super().__init__(
            name,
            army_layout(self._masks, obs_size, 1),
            # A hydralisk's cooldown is longer than the scale that SMAC divides it by.
            spaces.Box(-1, 1.5, (state_size,), np.float32),
            horizon=self.max_cycles,
            label_table=LabelTable.of_bits(LABELS),
            factors=FACTORS,
            render_mode=options.render_mode,
        )

    def _choose_units(self, seeds: np.ndarray, mask: np.ndarray) -> None:
        """Give every unit of the masked worlds its kind and its place."""
        raise NotImplementedError

    def _allocate(self, worlds: int, factors: dict[str, float]) -> None:
        self._kinds = kind_table(factors, self._types, own_ranges=self._smacv2)
        self._units = np.zeros((worlds, self._rules.allies + self._enemies), UNIT)
        self._result = np.zeros(worlds, np.int64)
        self._max_reward = np.zeros(worlds)

    def _reset(self, seeds: np.ndarray, mask: np.ndarray) -> Outcome:
        self._choose_units(seeds, mask)
        start_units(self._units, self._kinds, self._constants, self.jitter, seeds, mask)
        worth = self._kinds["health"] + self._kinds["shield"] + KILL_REWARD
        self._max_reward[mask] = worth[self._units["kind"][mask, self._rules.allies :]].sum(axis=1) + WIN_REWARD
        self._result[mask] = UNDECIDED
        return self._outcome(mask, np.zeros((len(mask), self._rules.allies), np.int64))

    def _step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        self._refuse_illegal(actions, running)
        (worlds, units), allies = self._units.shape, self._rules.allies
        reward, labels = np.zeros(worlds), np.zeros((worlds, allies), np.int64)
        over_worlds(
            *(fight, worlds, self.step_mul * units * (10 + units), self._units, self._kinds, self._constants),
            *(self._weights, running, actions, self._result, reward, labels),
        )
        if self.reward_scale:
            reward *= _FULL_RETURN / self._max_reward
        ended = self._result != UNDECIDED
        return self._outcome(
            np.ones(worlds, bool), labels, reward[:, None].repeat(allies, 1), ended[:, None].repeat(allies, 1)
        )

    def fork_batch(self, fork: Fork) -> Self:
        twin = super().fork_batch(fork)
        assert twin.current.legal is not None
        twin._masks = twin.current.legal[0].astype(np.int8)
        if len(fork.worlds) == 1:  # only a single world can be played through its action spaces
            twin.layout = copy.copy(self.layout)
            twin.layout.actions = [
                ActionCodec(name, MaskedDiscrete(twin._masks, a)) for a, name in enumerate(self.layout.agents)
            ]
        return twin

    def _outcome(
        self, wanted: np.ndarray, labels: np.ndarray, reward: np.ndarray | None = None, ended: np.ndarray | None = None
    ) -> Outcome:
        obs = np.zeros((*labels.shape, self.layout.obs_size), np.float32)
        legal = np.zeros((len(labels), *self._masks.shape), bool)
        over_worlds(observe, len(obs), obs[0].size, self._units, self._kinds, self._constants, wanted, obs, legal)
        if wanted[0]:
            self._masks[:] = legal[0]
        return Outcome(obs, labels, reward, ended, legal, (self._result == WON)[:, None].astype(float))

    @property
    def max_reward(self) -> float:
        """What destroying this episode's enemies and winning is worth before scaling."""
        self.one_world()
        return float(self._max_reward[0])

    def state_worlds(self) -> np.ndarray:
        state = np.zeros((len(self.current.running), *self.state_space.shape), np.float32)
        write_state(self._units, self._kinds, self._constants, self._masks.shape[1], state)
        return state

    def picture(self, world: int) -> np.ndarray:
        from masa.envs.combat.picture import draw

        return draw(self._units[world], self._kinds, self._rules, int(self._result[world]))
