"""How a Stag Hunt is set up, played and observed. Cells are numbered row by row, from the top left."""

from typing import NamedTuple

import numpy as np

from masa.core.draws import key_of, uniform_at
from masa.core.jit import lean, lean_kernel
from masa.core.seeds import stream_id

LEFT, RIGHT, UP, DOWN, STAY = range(5)
EMPTY, PLANT, STAG, _STAG_LEFT, _STAG_ARRIVED = range(5)
"""What a cell holds beside players. The last two exist only while the stags move."""
NOTHING, HARVESTED, HUNTED, MAULED = range(4)
"""What a step did to a player."""
STATISTICS = ("plants_harvested", "stags_hunted", "maulings")
"""The counts of the last three of those, by cell and not by player."""
OTHER_CHANNELS = ("plant", "stag", "self_mauled")

_START, _STAGS, _RESPAWN = (stream_id(f"stag hunt {name}") for name in ("start", "stags", "respawn"))


class Worlds(NamedTuple):
    """The state of W worlds with A players and C cells."""

    players: np.ndarray
    """[W, A] each player's cell."""
    cells: np.ndarray
    """[W, C] int8: `EMPTY`, `PLANT` or `STAG`."""
    events: np.ndarray
    """[W, A] what the last step did to each player."""
    counts: np.ndarray
    """[W, 3] the `STATISTICS` of the episode so far."""


class Rules(NamedTuple):
    """What is the same in every world. The last four are the factors."""

    columns: int
    plants: int
    stags: int
    hunters: int
    """So many players on a stag's cell catch it."""
    stag_move_prob: float
    plant_reward: float
    stag_reward: float
    maul_penalty: float


@lean
def _players_on(players: np.ndarray, cell: int) -> int:
    found = 0
    for a in range(len(players)):
        found += players[a] == cell
    return found


@lean
def _moved(cell: int, action: int, columns: int, size: int) -> int:
    if action == LEFT or action == RIGHT:  # noqa: SIM109
        column = cell % columns + (1 if action == RIGHT else -1)
        return cell - cell % columns + min(max(column, 0), columns - 1)
    target = cell + (columns if action == DOWN else -columns if action == UP else 0)
    return target if 0 <= target < size else cell


@lean
def _collect(worlds: Worlds, w: int, rules: Rules, reward: np.ndarray) -> bool:
    """Pay each player for what is on its cell, and take away what was won. Returns whether anybody was mauled."""
    players, cells, events, mauled = worlds.players[w], worlds.cells[w], worlds.events[w], False
    for a in range(len(players)):
        events[a] = NOTHING
        if cells[players[a]] == PLANT:
            events[a], reward[a] = HARVESTED, rules.plant_reward
        elif cells[players[a]] == STAG and _players_on(players, players[a]) >= rules.hunters:
            events[a], reward[a] = HUNTED, rules.stag_reward
        elif cells[players[a]] == STAG:
            events[a], reward[a], mauled = MAULED, rules.maul_penalty, True
    for a in range(len(players)):
        if events[a] != NOTHING and not _players_on(players[:a], players[a]):
            worlds.counts[w, events[a] - HARVESTED] += 1
            if events[a] != MAULED:
                cells[players[a]] = EMPTY
    return mauled


@lean
def _towards_nearest(cell: int, players: np.ndarray, columns: int, coin: float) -> int:
    """The cell that is a step nearer the nearest player, who is the first of them in a tie."""
    down = right = 0
    for a in range(len(players)):
        rows, across = players[a] // columns - cell // columns, players[a] % columns - cell % columns
        if a == 0 or abs(rows) + abs(across) < abs(down) + abs(right):
            down, right = rows, across
    if down != 0 and (right == 0 or coin < 0.5):
        return cell + (columns if down > 0 else -columns)
    return cell + (1 if right > 0 else -1)


@lean
def _move_stags(players: np.ndarray, cells: np.ndarray, rules: Rules, key: np.uint64) -> None:
    """In the order of their cells. A cell that a stag has left stays closed to the others until the next step."""
    for cell in range(len(cells)):
        if cells[cell] == STAG and uniform_at(key, 2 * cell) < rules.stag_move_prob:
            target = _towards_nearest(cell, players, rules.columns, uniform_at(key, 2 * cell + 1))
            if cells[target] == EMPTY and not _players_on(players, target):
                cells[cell], cells[target] = _STAG_LEFT, _STAG_ARRIVED
    for cell in range(len(cells)):
        if cells[cell] >= _STAG_LEFT:
            cells[cell] = STAG if cells[cell] == _STAG_ARRIVED else EMPTY


@lean
def _respawn(players: np.ndarray, cells: np.ndarray, rules: Rules, key: np.uint64) -> None:
    """Put the missing plants, and then the missing stags, on free cells for as long as there are any."""
    plants, stags = rules.plants, rules.stags
    for cell in range(len(cells)):
        plants -= cells[cell] == PLANT
        stags -= cells[cell] == STAG
    if not plants + stags:
        return
    free = 0
    for cell in range(len(cells)):
        free += cells[cell] == EMPTY and not _players_on(players, cell)
    for i in range(min(plants + stags, free)):
        skipped = int(uniform_at(key, i) * (free - i))
        for cell in range(len(cells)):
            if cells[cell] == EMPTY and not _players_on(players, cell):
                if not skipped:
                    cells[cell] = PLANT if i < plants else STAG
                    break
                skipped -= 1


@lean_kernel
def start(state: tuple, constants: tuple, seeds: np.ndarray, mask: np.ndarray) -> None:
    """Place the players, plants and stags of the masked worlds, whose state is all zeros."""
    worlds, rules = Worlds(*state), Rules(*constants)
    for w in range(len(seeds)):
        if mask[w]:
            for a in range(worlds.players.shape[1]):
                worlds.players[w, a] = int(uniform_at(key_of(seeds[w], _START, 0), a) * worlds.cells.shape[1])
            _respawn(worlds.players[w], worlds.cells[w], rules, key_of(seeds[w], _START, 1))


@lean
def _observe(players: np.ndarray, cells: np.ndarray, events: np.ndarray, obs: np.ndarray) -> None:
    """Each player's row of `obs` is a flattened [cell, channel]: a channel for each player, then `OTHER_CHANNELS`."""
    team = len(players)
    channels = team + 3
    for a in range(team):
        for other in range(team):
            obs[a, players[other] * channels + other] = 1
        for cell in range(len(cells)):
            if cells[cell] != EMPTY:
                obs[a, cell * channels + team + cells[cell] - PLANT] = 1
            if events[a] == MAULED:
                obs[a, cell * channels + team + 2] = 1


@lean_kernel
def play(
    first: int,
    stop: int,
    state: tuple,
    constants: tuple,
    running: np.ndarray,
    actions: np.ndarray,
    keys: np.ndarray,
    t: np.ndarray,
    obs: np.ndarray,
    reward: np.ndarray,
) -> None:
    """Step the running worlds with `actions` [W, A, 1], and write into the zeroed `obs` [W, A, D] and `reward` [W, A].

    `state` and `constants` are the fields of `Worlds` and `Rules`.
    """
    worlds, rules = Worlds(*state), Rules(*constants)
    for w in range(first, stop):
        players, cells = worlds.players[w], worlds.cells[w]
        if running[w]:
            for a in range(len(players)):
                players[a] = _moved(players[a], int(actions[w, a, 0]), rules.columns, len(cells))
            if not _collect(worlds, w, rules, reward[w]):
                _move_stags(players, cells, rules, key_of(keys[w], _STAGS, t[w]))
                _respawn(players, cells, rules, key_of(keys[w], _RESPAWN, t[w]))
        _observe(players, cells, worlds.events[w], obs[w])
