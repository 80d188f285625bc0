"""Telling whether instances of somebody else's environment can play side by side in one process."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from masa.adapters.world import ForeignWorld, detached
from masa.core.batched import chain

_STEPS = 3


def seen_of(shown: Mapping[str, Any]) -> Any:
    """What a world last returned, from its attributes."""
    return detached((shown["observations"], shown["outcome"], shown["infos"]))


def are_separate(worlds: Sequence[ForeignWorld]) -> bool:
    """False if the function that made them hands out one object."""
    parts = [id(each) for world in worlds for each in chain(world.env)]
    return len(set(parts)) == len(parts)


def _global_generators() -> tuple[Any, ...]:
    """The states of Python's and NumPy's global generators, in a form that compares and that they take back."""
    name, keys, *rest = np.random.get_state()
    return random.getstate(), (name, list(keys), *rest)


def _opening(*worlds: ForeignWorld) -> list[Any]:
    """What the first of these worlds shows in a few random steps, while the others play other episodes."""
    from masa.core.choosing import random_actions  # Numba is slow to load, and one world never needs it
    from masa.core.draws import Draws

    for seed, world in enumerate(worlds):
        world.reset_batch(seed, None)
    shown = []
    for _ in range(_STEPS):
        for world in worlds:
            step, layout = world.step, world.layout
            assert step is not None
            legal = layout.all_legal[None] if step.legal is None else step.legal
            world.step_batch(random_actions(layout, legal, Draws(step.seeds, step.t, 0))[0])
        shown.append(seen_of(vars(worlds[0]))[:2])  # infos may hold timings
    return shown


def _disturb(first: ForeignWorld, second: ForeignWorld) -> bool:
    """Whether an episode differs in company. One that ignores its seed always does, and could hide any sharing."""
    try:
        return not data_equivalence(_opening(first), _opening(first, second), exact=True)
    except Exception:
        return True  # many simulators refuse a second instance, and any other fault will show when one plays alone


def are_independent(first: ForeignWorld, second: ForeignWorld) -> bool:
    """False if they share the global random generators, or may share a simulator of which a process has only one."""
    saved = _global_generators()
    # Without these draws, seeding a generator as it was last seeded would go unnoticed.
    random.random(), np.random.random()
    before = _global_generators()
    try:
        first.env.reset(seed=0)
        return _global_generators() == before and not _disturb(first, second)
    finally:
        random.setstate(saved[0])
        np.random.set_state(saved[1])
