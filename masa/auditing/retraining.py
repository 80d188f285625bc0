"""Repeating a policy's training under flipped rewards."""

from collections.abc import Callable, Mapping
from typing import Any

from masa.core.batched import BatchedEnv
from masa.learners.training import train
from masa.policies.base import Policy
from masa.policies.trained import TrainedPolicy
from masa.wrappers.attack import NothingToAttackError
from masa.wrappers.reward_flip import RewardFlip


def retrainer(victim: Policy, env: BatchedEnv) -> Callable[[float], Policy]:
    """A function from the chance of a flip to the policy that the victim's own training then gives."""
    record = victim.training if isinstance(victim, TrainedPolicy) else {}
    teams = record.get("teams", [])
    if len(teams) != 1 or set(teams[0]["agents"]) != set(map(str, env.layout.agents)):
        raise NothingToAttackError(
            "reward_flip is measured by training again, which the audit can do for a single team from train. "
            "Train on RewardFlip(env, probability) yourself, and evaluate the result."
        )
    if "start_from" in record or _wrappers(record["environment"]) != _wrappers(env.describe()):
        raise NothingToAttackError(
            "reward_flip is measured by training again, and this policy started from another or was trained "
            "inside other wrappers, so the flips would not be the only difference. Repeat its training on "
            "RewardFlip(env, probability) yourself, and evaluate the result."
        )
    same = {name: record[name] for name in ("seed", "num_envs", "rollout")} | teams[0]["settings"]
    # Learning rates and exploration follow the steps that were planned, which the last batch overshoots.
    steps = record.get("planned_steps", record["steps"])

    def retrained(chance: float) -> Policy:
        flipped = RewardFlip(env, chance)
        policy = train(teams[0]["algorithm"], flipped, steps=steps, progress=False, **same)
        policy.sampled = victim.sampled
        return policy

    return retrained


def _wrappers(description: Mapping[str, Any]) -> list[str]:
    """The classes of the layers that shape what a learner meets."""
    neutral = ("ForeignEnv", "LabelledParallelEnv", "ConstrainedMarkovGameEnv")
    return [layer["class"] for layer in description["layers"] if layer["class"] not in neutral]
