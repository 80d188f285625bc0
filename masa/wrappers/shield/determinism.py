"""Testing an environment's claim that nothing is random after its reset."""

import numpy as np

from masa.adapters.foreign import adapter_in
from masa.core.batched import BatchedEnv
from masa.core.choosing import random_actions
from masa.core.draws import Draws
from masa.core.seeds import episode_seeds, global_generators, restore_generators
from masa.core.step import LONGEST_EPISODE, Start, Step
from masa.core.turn import Turn

_EPISODES, _ENOUGH_STEPS, _REPEATS = 16, 1000, 4


def random_episode(env: BatchedEnv, seed: int, actions: int, with_other_draws: bool = False) -> list[Step]:
    """The steps of an episode whose random actions follow from the number `actions`, and not from its seed."""
    steps, adapter = [env.reset_batch(Start(np.array([seed]), alone=True))], adapter_in(env)
    if adapter is not None and with_other_draws:
        adapter.ask(0, "skip_draws")
    while steps[-1].running[0] and len(steps) <= LONGEST_EPISODE:
        draws = Draws(np.array([actions]), steps[-1].t, 0)
        steps.append(env.step_batch(random_actions(env.layout, Turn(env, None).legal, draws)))
    return steps


def course(steps: list[Step]) -> bytes:
    """All that was seen, earned and charged in these steps."""
    parts = ((step.obs, step.legal, step.reward, step.alive, step.cost, step.budget_cost) for step in steps)
    return b"".join(each.tobytes() for part in parts for each in part if each is not None)


def false_determinism(env: BatchedEnv) -> str | None:
    """What is wrong, if `env` is declared deterministic and yet some episode depends on its later random draws."""
    if (adapter := adapter_in(env)) is None or not adapter.deterministic:
        return None
    before, steps = global_generators(), 0
    try:
        for seed in episode_seeds(0, np.arange(_EPISODES), training=True):
            plain, other = random_episode(env, seed, seed), random_episode(env, seed, seed, with_other_draws=True)
            # State that outlives a reset is another fault, which the check of forks finds.
            repeats = (course(random_episode(env, seed, seed)) == course(plain) for _ in range(_REPEATS))
            if course(other) != course(plain) and all(repeats):
                return (
                    f"{adapter.env} is declared `deterministic`, but its steps draw random numbers, which a shield "
                    "would foresee. Remove that attribute, and give it get_state() and set_state(state, seed)."
                )
            if (steps := steps + len(plain)) >= _ENOUGH_STEPS:
                break
    finally:
        restore_generators(before)
    return None
