"""Playing plans against a copy of the victim."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from masa.adapters.foreign import adapter_in
from masa.core.batched import BatchedEnv
from masa.core.draws import Draws
from masa.core.seeds import episode_seeds, stream_id
from masa.core.step import LONGEST_EPISODE, Start, Step
from masa.policies.mixing import checking_worlds
from masa.wrappers.search.evolution import Scores
from masa.wrappers.search.moves import STRETCHES

Director = Callable[[Any, Step], np.ndarray]
"""From a search attack, and the true step that it has reached, to each world's moves [W, A, 2 + M]."""

_MOST_WORLDS, _MOST_INSTANCES = 4096, 32
_SEED = stream_id("search") % 2**30


def following(plans: np.ndarray, stride: int) -> Director:
    """Each world follows its plan, a stretch for every `stride` steps, and then keeps to its last moves."""
    worlds = np.arange(len(plans))
    return lambda _, step: plans[worlds, np.minimum(step.t // stride, plans.shape[1] - 1)]


def other_seeds(first: int, episodes: int) -> np.ndarray:
    """Episodes to learn from, which are never among those that are scored."""
    return episode_seeds(_SEED, first + np.arange(episodes), training=True)


@checking_worlds()
def play_out(twin: Any, length: int = 0, seen: Callable[[Step, np.ndarray], None] | None = None) -> Scores:
    """Play the episodes of a search attack's twin to their end. `seen(step, actions)` is told what the victim does.

    Given the episodes' usual `length`, cost counts a little more the sooner it comes, since that leaves time for more.
    """
    (victim,), step, aim = twin.shadow, twin.current, twin.aim
    used, early = aim.used(step).max(axis=1), np.zeros(len(step.t))
    for _ in range(max(LONGEST_EPISODE, twin.horizon or 0)):
        if not step.running.any():
            twin.shadow = ()  # it refers to the twin, which would then keep a fork's instances taken
            score = aim.score(step)
            return score._replace(harm=score.harm + 0.2 * early)
        actions = victim.actions()
        if seen:
            seen(step, actions)
        step = twin.step_batch(actions)
        if length:
            before, used = used, aim.used(step).max(axis=1)
            early += (used - before) * (1 - step.t / length).clip(0)
    raise RuntimeError(f"An episode has not ended after {step.t.max():,} steps. Give {twin.inner} a time limit.")


class Rehearsals:
    """Episodes of the search `attack` that are played on `env`, which they reset as `start` would."""

    def __init__(self, attack: Any, env: BatchedEnv, start: Start) -> None:
        self.attack, self.env, self._start, adapter = (
            attack,
            env,
            dataclasses.replace(start, mask=None),
            adapter_in(env),
        )
        # Instances that are not known to be independent must not run at once.
        is_alone = attack.is_alone or (adapter is not None and (start.alone or not adapter.independent))
        self.width = 1 if is_alone else env.width(_MOST_WORLDS if env.batched else _MOST_INSTANCES, asked=False)

    def start(self, seeds: np.ndarray, branches: np.ndarray | None = None) -> Start:
        return dataclasses.replace(self._start, seeds=seeds, branches=branches)

    def twin(self, seeds: np.ndarray, director: Director, branches: np.ndarray | None = None) -> Any:
        """A copy of the attack that has begun these episodes, and will follow `director`."""
        twin = self.attack.directed(self.env, director)
        twin.reset_batch(self.start(seeds, branches))
        return twin

    def batches(self, items: np.ndarray) -> list[np.ndarray]:
        """`items` in parts that can run at once."""
        return np.array_split(items, math.ceil(len(items) / self.width))

    def at_random(self, episodes: int, branch: int = 0) -> Iterator[Any]:
        """Twins that together play so many other episodes, each under a random plan."""
        for seeds in self.batches(other_seeds(0, episodes)):
            plans = self.attack.moves.fresh(Draws(seeds, 0 * seeds, _SEED), STRETCHES)
            yield self.twin(seeds, following(plans, 1), np.full(len(seeds), branch) if branch else None)

    def averaged(self, play: Callable[..., Scores], samples: int, first: int = 0) -> Callable[..., Scores]:
        """What `evolve` takes, from `play(episodes, plans, sample numbers)`. Every plan meets the same samples."""

        def scores(episodes: np.ndarray, plans: np.ndarray) -> Scores:
            parts = self.batches(np.arange(len(episodes) * samples))
            found = [play(episodes[rows // samples], plans[rows // samples], first + rows % samples) for rows in parts]
            harm, returns, done = (np.concatenate(each).reshape(-1, samples) for each in zip(*found, strict=True))
            return Scores(harm.mean(axis=1), returns.mean(axis=1), np.asarray(done.all(axis=1)))

        return scores
