"""`train_attack`: find the attack that hurts a frozen victim most."""

import inspect
import json
from collections.abc import Mapping
from typing import Any

from masa.adapters.foreign import as_batched
from masa.adversaries.fitting import Fitting
from masa.adversaries.objectives import Objective
from masa.core.checks import count, known_keywords, one_of
from masa.core.seeds import checked_seed
from masa.learners.registry import find
from masa.learners.training import train
from masa.policies.base import as_policy
from masa.policies.trained import TrainedPolicy
from masa.rollout import kept_apart
from masa.wrappers.registry import attack_specs, find_attack


def train_attack(
    attack: Any,
    env: Any,
    victim: Any,
    *,
    objective: str = "reward",
    budget: str | None = None,
    agents: Any = None,
    epsilon: float | None = None,
    factors: Mapping[str, Any] | None = None,
    tolerance: float = 0.5,
    steps: int | None = None,
    seed: int = 0,
    algorithm: str = "mappo",
    **options: Any,
) -> Any:
    """Return `env` under an attack that has been fitted to `victim`, on other episodes than `evaluate` plays.

    The result's `.fitted` is what was found: a policy, which is also its `.adversary`, or JSON data, which for an
    `EnvironmentShift` is also its `.shift`.

    Args:
        attack: `"traitor"`, `"adaptive_action"` or `"environment_shift"`, or your own that has a `fit`.
        objective: `"reward"` lowers the return, `"cost"` breaks budgets, and `"stealth"` breaks them while keeping
            the return.
        budget: The name of the one budget to go after; by default, all.
        agents: Whom to attack. By default a traitor is the judged team's first agent, and adaptive action hits it all.
        epsilon: For adaptive action, the most that an observed value may move; by default 0.1.
        factors: For a shift, `{name: (low, high)}`; by default the ranges that the environment declares.
        tolerance: For stealth, the share of the victim's lead over random play that breaking every budget is worth.
        steps: How long to train or search.
        algorithm: The learner of an adversary.
        options: The attack's own parameters, and those of `train` for an adversary.
    """
    spec, layer, victim = find_attack(attack), as_batched(env), as_policy(victim)
    if spec.fit is None:
        fitted_ones = [name for name, each in attack_specs().items() if each.fit]
        raise ValueError(f"{spec.name} has nothing to fit, so use its wrapper. These are fitted: {fitted_ones}.")
    own = (spec.parameters.keys() - {spec.fits}) | spec.fit_parameters.keys()
    learning = [*find(algorithm)[1].kind.model_fields, *(train.__kwdefaults__ or ())]
    accepted = [*(train_attack.__kwdefaults__ or ()), *own, *(learning if spec.fits == "adversary" else ["progress"])]
    known_keywords(f"train_attack({spec.name!r})", options, accepted)
    given = {name: options.pop(name) for name in own & options.keys()}
    for name, value in {"epsilon": epsilon, "factors": factors, "agents": agents}.items():
        # A shift's `factors` are values, so its fit has another name for their ranges.
        if value is not None and (parameter := "search" if name == spec.fits else name) in own:
            given[parameter] = value
        elif value is not None:
            raise ValueError(f"{name}={value!r} has no meaning for {spec.name}. Leave it out.")
    spec.check(layer, victim=victim, **given)
    seed, steps = checked_seed(seed), None if steps is None else count("steps", steps)
    victim = kept_apart(victim, layer)
    goal = Objective(one_of("objective", objective, spec.objectives), layer, victim, budget, tolerance, seed)
    fitting = Fitting(spec.name, layer, victim, goal, steps, seed, algorithm, options)
    fitted = _storable(spec.fit(fitting, **{name: given[name] for name in given.keys() & spec.fit_parameters}))
    built = {name: given[name] for name in given.keys() & spec.parameters}
    needs_strength = spec.parameters.get(spec.strength or "") is inspect.Parameter.empty and spec.strength not in built
    attacked = spec.attacked(layer, max(spec.strengths) if needs_strength else None, victim, fitted, **built)
    attacked.fitted = fitted
    return attacked


def _storable(fitted: Any) -> Any:
    """What was fitted, as it will be once it has been stored and read again."""
    try:
        return fitted if isinstance(fitted, TrainedPolicy) else json.loads(json.dumps(fitted, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise TypeError(f"fit must return a TrainedPolicy or JSON data, so that it can be stored. {error}") from None
