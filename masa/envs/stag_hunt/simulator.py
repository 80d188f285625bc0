"""markov_stag_hunt: gather plants alone, or catch a stag together."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import Factor
from masa.core.checks import count, flag, number
from masa.core.jit import over_worlds
from masa.core.labels import UNSAFE, LabelTable
from masa.core.seeds import checked_seed
from masa.core.simulator import Outcome, Simulator
from masa.envs.parts import episode_length, near, payoff
from masa.envs.stag_hunt import rules
from masa.envs.stag_hunt.rules import HARVESTED, HUNTED, MAULED, Rules, Worlds

_LONGEST_SIDE, _MOST_PLAYERS = 20, 12


def _checked_factors(values: Mapping[str, Any]) -> dict[str, float]:
    return {
        name: number(name, value, 0, 1) if name == "stag_move_prob" else payoff(name, value)
        for name, value in values.items()
    }


class MarkovStagHunt(Simulator):
    """Players walk a grid: 0 left, 1 right, 2 up, 3 down, 4 stay. All of them see all of it.

    Whoever steps on a plant is paid. A stag pays more to each of a large enough party, but mauls a smaller one, which
    is unsafe and ends the episode for everybody. What has been won appears again on a random free cell.

    Args:
        grid_size: Rows and columns, each up to 20.
        num_agents: Up to 12. Players may share a cell.
        num_plants: On the grid at a time, where there is room.
        num_stags: Likewise.
        max_moves: Steps until truncation.
        stag_move_prob: The chance in each step that a stag moves towards the nearest player.
        min_hunters_for_stag: The players on a stag's cell that it takes to catch it.
        plant_reward: For each player on a plant's cell.
        stag_reward: For each player that catches a stag.
        maul_penalty: The reward of each player that is mauled.
        flatten_observations: False gives observations the shape (rows, columns, channels).
        render_mode: `"rgb_array"` makes `render()` return a picture.
        seed: Stands for the seed of the first `reset()` that is given none.
    """

    statistics = rules.STATISTICS
    _per_world = ("_worlds",)

    def __init__(
        self,
        *,
        grid_size: Sequence[int] = (5, 5),
        num_agents: int = 2,
        num_plants: int = 2,
        num_stags: int = 1,
        max_moves: int = 500,
        stag_move_prob: float = 0.2,
        min_hunters_for_stag: int = 2,
        plant_reward: float = 2.0,
        stag_reward: float = 10.0,
        maul_penalty: float = -2.0,
        flatten_observations: bool = True,
        render_mode: str | None = None,
        seed: int | None = None,
    ) -> None:
        if not isinstance(grid_size, list | tuple) or len(grid_size) != 2:
            raise ValueError(f"grid_size must be a pair (rows, columns), not {grid_size!r}.")
        rows, columns = self.grid_size = tuple(count("A side of grid_size", n, 1, _LONGEST_SIDE) for n in grid_size)
        agents = [f"player_{a}" for a in range(count("num_agents", num_agents, 1, _MOST_PLAYERS))]
        plants, stags = count("num_plants", num_plants, 0), count("num_stags", num_stags, 0)
        if plants + stags >= rows * columns:
            raise ValueError(
                f"num_plants={plants} and num_stags={stags} leave none of the {rows * columns} cells for the players. "
                "Give fewer, or a larger grid_size."
            )
        hunters = count("min_hunters_for_stag", min_hunters_for_stag, 1, _MOST_PLAYERS + 1)
        values = _checked_factors(
            {
                "stag_move_prob": stag_move_prob,
                "plant_reward": plant_reward,
                "stag_reward": stag_reward,
                "maul_penalty": maul_penalty,
            }
        )
        self._rules = Rules(columns, plants, stags, hunters, **values)
        self.max_moves = episode_length("max_moves", max_moves)
        self.deterministic = not plants and not stags
        self.channels = [*agents, *rules.OTHER_CHANNELS]
        """The name of each of a cell's observed bits."""
        shape = (rows, columns, len(self.channels))
        shape_given = (np.prod(shape),) if flag("flatten_observations", flatten_observations) else shape
        if seed is not None:
            self._seed, self._episode = checked_seed(seed), -1
        factors = {name: near(value) for name, value in values.items()}
        super().__init__(
            "markov_stag_hunt",
            AgentSpaces(
                {agent: spaces.Box(0, 1, shape_given, np.uint8) for agent in agents},
                {agent: spaces.Discrete(5) for agent in agents},
            ),
            spaces.Box(0, 1, shape_given, np.uint8),
            horizon=self.max_moves,
            label_table=LabelTable([{"safe"}, {"mauled", UNSAFE}]),
            factors=factors | {"stag_move_prob": Factor(values["stag_move_prob"], 0.0, 1.0)},
            render_mode=render_mode,
        )

    def _allowance(self, team: tuple[Any, ...]) -> tuple[float, float]:
        """The first mauling ends the episode, so any budget that allowed one could hardly break."""
        return 0, 0

    def learner_defaults(self, algorithm: str) -> Mapping[str, Any]:
        """Observations are sparse bits, which standardising would blow up, and each player has a channel of its own."""
        common = {"activation": "relu", "input_normalisation": "none", "share_parameters": False}
        if "ppo" not in algorithm:
            return common | {"steps": 1_000_000, "discount": 0.9, "n_step": 1, "batch_size": 256, "replay_ratio": 4}
        return common | {
            "steps": 2_000_000,
            "num_envs": 128,
            "rollout": 16,
            "learning_rate": 4e-3,
            "discount": 0.95,
            "gae_lambda": 0.7,
            # Early on every episode ends in a mauling. Multipliers that rise fast then teach the team to stand still.
            "pid": (0.06, 0.008, 0.0),
            "cost_discount": 0.5,
        }

    def _allocate(self, worlds: int, factors: dict[str, float]) -> None:
        self._rules = self._rules._replace(**_checked_factors(factors))  # type: ignore[arg-type]
        players, events = np.zeros((2, worlds, len(self.possible_agents)), np.int64)
        cells = np.zeros((worlds, np.prod(self.grid_size)), np.int8)
        self._worlds = Worlds(players, cells, events, np.zeros((worlds, len(self.statistics))))

    def _reset(self, seeds: np.ndarray, mask: np.ndarray) -> Outcome:
        for values in self._worlds:
            values[mask] = 0
        rules.start(tuple(self._worlds), tuple(self._rules), seeds, mask)
        idle = np.zeros((*self._worlds.players.shape, 1), self.layout.action_dtype)
        return self._play(np.zeros(len(mask), bool), idle, seeds, np.zeros_like(seeds))

    def _step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        return self._play(running, actions, self.current.keys, self.current.t)

    def _play(self, running: np.ndarray, actions: np.ndarray, keys: np.ndarray, t: np.ndarray) -> Outcome:
        worlds, shape = self._worlds, actions.shape[:2]
        obs, reward = np.zeros((*shape, self.layout.obs_size), np.float32), np.zeros(shape)
        given = (tuple(worlds), tuple(self._rules), running, actions, keys, t, obs, reward)
        over_worlds(rules.play, len(running), obs[0].size, *given)
        labels = (running[:, None] & (worlds.events == MAULED)).astype(np.int64)
        ended = (worlds.counts[:, -1:] > 0).repeat(shape[1], axis=1)
        return Outcome(obs, labels, reward, ended, statistics=worlds.counts.copy())

    def backup_actions(self) -> np.ndarray:
        """Everybody stays put."""
        return np.full((*self._worlds.players.shape, 1), rules.STAY, self.layout.action_dtype)

    def safe_for_ever(self) -> bool:
        """A stag never steps, or appears, on a player's cell."""
        return True

    def _info(self, world: int, agent: int) -> dict[str, Any]:
        event, counts = self._worlds.events.item(world, agent), self._worlds.counts[world].astype(int).tolist()
        return {
            "position": divmod(self._worlds.players.item(world, agent), self._rules.columns),
            "mauled": event == MAULED,
            "maul_reset": counts[-1] > 0,
            "hunted_stag": event == HUNTED,
            "harvested_plant": event == HARVESTED,
            "results": dict(zip(self.statistics, counts, strict=True)),
        }

    def state_worlds(self) -> np.ndarray:
        """As a player observes it, with the last channel on if anybody has been mauled."""
        return self.current.obs.max(axis=1)

    def picture(self, world: int) -> np.ndarray:
        from masa.envs.stag_hunt.picture import draw

        players, cells, events, counts = (each[world] for each in self._worlds)
        return draw(cells.reshape(self.grid_size), players, events == MAULED, int(self.current.t[world]), counts)
