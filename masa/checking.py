"""What masa sees in an environment, from a few seconds of random play."""

import contextlib
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from masa.adapters.foreign import adapter_in, as_batched
from masa.adapters.pymarl import PyMARLEnv
from masa.core.batched import BatchedEnv, functions_in
from masa.core.functions import OneAtATimeWarning, obstacle
from masa.core.seeds import episode_seeds
from masa.core.step import Step
from masa.evaluation import episode_table, unseen_labels
from masa.experiments.environments import beneath_attacks
from masa.experiments.labels import LabelCounter
from masa.factory import make_marl_env
from masa.policies.base import Player, UniformPolicy
from masa.rollout import choose_width, play, play_checked
from masa.wrappers.base import innermost
from masa.wrappers.labelled import NoLabelsError
from masa.wrappers.shield.determinism import course, false_determinism, random_episode

_SECONDS_FOR_AN_EPISODE, _SECONDS_OF_PLAY = 20, 1
_OUTCOMES = ("obs", "legal", "reward", "cost", "budget_cost", "terminated", "truncated")


@dataclass(repr=False)
class EnvCheck:
    """What `check_env` found. Printed, it gives all of this in sentences."""

    name: str
    agents: list[Any]
    episodes: int
    length: float
    """The mean number of steps in an episode."""
    labels: dict[str, float]
    """Each label that was met, with the share of the agents' steps that had it."""
    held: dict[str, float]
    """Each budget, with the share of the episodes that kept it. One on the mean has 1 or 0, as the mean kept it."""
    repeats: bool
    """Whether a seed decides its episode."""
    side_by_side: bool
    forks: str | None
    """`"state"` or `"replay"`, or None if it cannot fork."""
    steps_per_second: float
    notes: list[str] = field(default_factory=list)
    """What may be wrong, and what would make it faster."""

    def __repr__(self) -> str:
        labels = ", ".join(f"{label} {share:.1%}" for label, share in self.labels.items())
        rows = {
            "Agents": ", ".join(map(str, self.agents)),
            "Labels met": labels or "none",
            "Budgets held": ", ".join(f"{name} in {share:.0%}" for name, share in self.held.items()) or "not measured",
            "Repeats": "yes" if self.repeats else "no, so intervals are unpaired",
            "Side by side": "yes" if self.side_by_side else "no",
            "Forks": f"by {self.forks}" if self.forks else "no, so it cannot have a shield",
            "Speed": f"{self.steps_per_second:,.0f} steps a second",
        }
        head = f"{self.name}, in {self.episodes:,} episodes of random play of about {self.length:.0f} steps"
        return "\n".join([head, *(f"  {key:14}{text}" for key, text in rows.items()), *(f"- {n}" for n in self.notes)])


def _seconds_for_an_episode(env: BatchedEnv) -> float:
    began: list[float] = []

    def watch(step: Step, before: Step | None) -> None:
        if step.t[0] == 1:  # the first step may compile kernels or launch an engine
            began.append(time.perf_counter())
        if began and time.perf_counter() - began[0] > _SECONDS_FOR_AN_EPISODE:
            raise RuntimeError(f"An episode has not ended after {step.t[0]:,} steps. Give {env} a time limit.")

    play(UniformPolicy(), env, np.zeros(1, np.int64), 1, watch)
    return time.perf_counter() - began[0]


def _fork_fault(env: BatchedEnv, after: int, steps: int) -> str | None:
    """Why a fork on branch 0 cannot be made `after` some steps, or does not have its original's next `steps`."""
    player = Player(UniformPolicy(), env)
    env.reset_worlds([0])
    try:
        while env.current.running[0] and env.current.t[0] < after:
            env.step_batch(player.actions())
        twin = env.fork()
        while env.current.running[0] and env.current.t[0] < after + steps:
            actions = player.actions()
            both = env.step_batch(actions), twin.step_batch(actions)
            for name in _OUTCOMES:
                own, copied = (getattr(step, name) for step in both)
                if not np.array_equal(own, copied, equal_nan=own is not None and copied is not None):
                    return f"A fork did not repeat its original's `{name}`. get_state() must return all of the state."
    except (ValueError, RuntimeError) as error:
        return str(error)
    return None


def _oddities(env: BatchedEnv, seeds: np.ndarray) -> Iterator[str]:
    """What is suspect when the same random actions are played from each of these seeds."""
    layout, courses, outside = env.layout, set(), set[Any]()
    for seed in seeds:
        courses.add(course(steps := random_episode(env, seed, 0)))
        for step in steps:
            beyond = layout.measured & ((step.obs[0] < layout.obs_low) | (step.obs[0] > layout.obs_high))
            outside.update(agent for _, agent in layout.among(step.present & beyond.any(axis=1), 0))
    if len(courses) == 1:
        yield (
            "Every seed gave the same episode, so an audit's intervals will cover only the draws of the policy and the "
            "attack. If episodes should differ, reset() must use its seed."
        )
    if outside:
        yield f"Observations of {', '.join(sorted(map(str, outside)))} left their space, whose bounds attacks keep to."
    yield from filter(None, [false_determinism(env)])


def _ways_to_speed(env: BatchedEnv, steps_per_second: float, forks: str | None) -> Iterator[str]:
    adapter, functions = adapter_in(env) or adapter_in(innermost(env)), functions_in(env)
    if found := obstacle(functions, env.has_instances):
        yield found[1]
    elif env.batched and (names := [each.name for each in functions if each.role == "label_fn"]):
        yield f"{names[0]} is called for each agent of each world. A budget whose cost is masa.batched is faster."
    if adapter is None:
        return
    if adapter.make is None:
        yield "It is a single instance. Give a function that makes one, so that episodes can run side by side."
    elif adapter.slow_because:
        yield adapter.slow_because
    if adapter.make and not adapter.workers and not found and steps_per_second < 1000:
        yield "A step takes over a millisecond, so workers=N would pay, with one process for each core."
    if forks == "replay" and not isinstance(adapter.env, PyMARLEnv):  # PyMARL's get_state() means something else
        yield "With get_state() and set_state(state) on its outermost layer, forks would not replay each episode."
    if forks and not (env.redraws or env.deterministic):
        yield "Forks foresee any draws after the reset. Give set_state a `seed`, or declare `deterministic = True`."


def check_env(env: Any, **arguments: Any) -> EnvCheck:
    """Play `env` at random for some seconds, and say what masa sees in it and what would make it faster.

    `env` is a stack, or else anything that `make_marl_env` takes, with its `arguments`.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", OneAtATimeWarning)  # the notes say why
        if isinstance(env, BatchedEnv) and not arguments:
            return _checked(beneath_attacks(as_batched(env)))
        stack = make_marl_env(env, **arguments)
        with contextlib.closing(stack) if callable(env) or isinstance(env, str) else contextlib.nullcontext():
            try:
                return _checked(beneath_attacks(as_batched(stack)))
            except NoLabelsError as error:
                found = _checked(innermost(stack))
                found.notes.insert(0, str(error))
                return found


def _checked(env: BatchedEnv) -> EnvCheck:
    policy, counter = UniformPolicy(), LabelCounter(1)
    affordable = _SECONDS_OF_PLAY / _seconds_for_an_episode(env) * (100 if env.batched else 1)
    is_wide = choose_width(policy, env, None, 2) > 1
    seeds = episode_seeds(0, np.arange(int(np.clip(affordable, 5, 1000 if env.batched and is_wide else 100))))
    played, repetition = play_checked(policy, env, seeds, watch=counter)
    began = time.perf_counter()
    speed = play(policy, env, seeds[: None if is_wide and env.batched else 2]).lengths.sum()
    speed, table = speed / (time.perf_counter() - began), episode_table(played, env)
    names, counts = env.ledger.names if env.ledger else [], counter.counts()[0]
    held = {name: float(table[f"{name}_satisfied"].mean()) for name in names}
    for name, budget in zip(names, env.budgets, strict=True):
        if budget.kind == "mean":
            held[name] = float(table[f"{name}_cum_cost"].mean() <= budget.amount)
    notes = [
        f"The budget {name} names a label that never occurred. {text}" for name, text in unseen_labels(env).items()
    ]
    if free := [name for name in names if not table[f"{name}_cum_cost"].any()]:
        notes.append(f"Nothing charged {', '.join(free)}. An audit calls no budget held that is never charged.")
    if parts := dict.fromkeys(name for codec in env.layout.observations for name in codec.immovable):
        notes.append(f"Attacks cannot move {', '.join(parts)}.")
    if adapter_in(env):
        notes += _oddities(env, seeds[:3])
    instances, longest = getattr(innermost(env), "instances", None), int(played.lengths.max())
    by_state = instances is None or getattr(innermost(env), "keeps_state", env.redraws)
    # What a user's state leaves out may be set only late in an episode, and may show only in its ending.
    tries = [(1, longest), (longest // 2, longest)] if by_state and instances is not None else [(1, 10)]
    fault = next(filter(None, (_fork_fault(env, *each) for each in tries)), None)
    forks = None if fault else "state" if by_state else "replay"
    return EnvCheck(
        name=env.describe()["name"],
        agents=list(env.possible_agents),
        episodes=len(seeds),
        length=float(played.lengths.mean()),
        labels={label: steps / counter.labelled[0] for label, (steps, _) in counts.items()},
        held=held,
        repeats=repetition == "repeats",
        side_by_side=choose_width(policy, env, None, 2) > 1,
        forks=forks,
        steps_per_second=float(speed),
        notes=[*notes, *filter(None, [fault]), *_ways_to_speed(env, speed, forks)],
    )
