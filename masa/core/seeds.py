"""Which episodes a seed stands for. An episode is named by one integer, its own seed."""

import functools
import hashlib
import random
import secrets
import sys
from typing import Any

import numpy as np

from masa.core.checks import count

# Evaluation draws from [0, _POOL) and training from [_POOL, 2 * _POOL), so both fit any engine's 32-bit seed.
_POOL = 2**30
_STRIDE = 663_608_943  # odd, so a list of episodes has no repeats


def checked_seed(seed: Any) -> int:
    return count("seed", seed, 0, 2**62)


def seed_or_random(seed: Any) -> int:
    return secrets.randbelow(_POOL) if seed is None else checked_seed(seed)


@functools.lru_cache(256)
def stream_id(name: str) -> int:
    """A number for a name that is the same in every process."""
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=7).digest())


def episode_seeds(seed: int, episodes: Any, *, training: bool = False) -> np.ndarray:
    """The seeds of the numbered episodes of a run. Outside training, episode 0 has the run's own seed."""
    episodes = np.asarray(episodes, np.int64)
    first = stream_id(str(seed)) % _POOL
    seeds = (first + episodes % _POOL * _STRIDE) % _POOL
    if training:
        return seeds + _POOL
    # The episode that would have had the run's own seed takes the one that episode 0 gives up.
    return np.where(episodes == 0, seed, np.where(seeds == seed, first, seeds))


def branch_keys(keys: np.ndarray, branches: np.ndarray) -> np.ndarray:
    """For each key, that of one of its branches: a number below 2**62 whose draws are unrelated to the key's own."""
    mixed = keys.astype(np.uint64)
    for addend in (np.ones(1, np.uint64), np.atleast_1d(branches).astype(np.uint64)):
        mixed = (mixed + addend) * np.uint64(0xBF58476D1CE4E5B9)
        mixed ^= mixed >> np.uint64(31)
    return (mixed * np.uint64(0x94D049BB133111EB) >> np.uint64(2)).astype(np.int64)


def global_generators() -> dict[str, Any]:
    """The states of the global random generators of Python, NumPy and torch, in a form that compares."""
    name, keys, *rest = np.random.get_state()
    states = {"random": random.getstate(), "numpy": (name, np.asarray(keys).tobytes(), *rest)}
    if torch := sys.modules.get("torch"):
        states["torch"] = torch.get_rng_state().numpy().tobytes()
    return states


def restore_generators(states: dict[str, Any]) -> None:
    random.setstate(states["random"])
    name, keys, position, has_normal, normal = states["numpy"]
    np.random.set_state((name, np.frombuffer(keys, np.uint32), position, has_normal, normal))
    if "torch" in states:
        torch = sys.modules["torch"]
        torch.set_rng_state(torch.frombuffer(bytearray(states["torch"]), dtype=torch.uint8))
