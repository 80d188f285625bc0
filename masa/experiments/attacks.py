"""From an attack as it was asked for to the conditions that are tried, and from a condition to the attacked stack."""

import inspect
import itertools
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from masa.adapters.foreign import as_batched
from masa.adversaries.objectives import Objective
from masa.adversaries.scales import Scales
from masa.core.batched import BatchedEnv, chain, shield_in
from masa.core.checks import count, number, one_of
from masa.experiments.conditions import FITTING, Condition
from masa.experiments.environments import agents_named, beneath_attacks
from masa.learners.run import Run
from masa.learners.training import checked_device
from masa.policies.base import Policy, UniformPolicy
from masa.wrappers.attack import Attack, NothingToAttackError
from masa.wrappers.registry import BUILT_IN
from masa.wrappers.spec import AttackSpec

_TRAITS = ("whole", "per_world", "weakest_agent", "on_training", "searches")
_NEEDED = inspect.Parameter.empty


def scales_of(env: BatchedEnv) -> Scales:
    """They are measured in random play, so every policy and seed meets the same strengths and can be compared."""
    return Scales(beneath_attacks(env), UniformPolicy(), np.arange(8))


def takes_any(spec: AttackSpec) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in inspect.signature(spec.build).parameters.values())


def is_timed(spec: AttackSpec) -> bool:
    """Whether it can be kept to some `steps` of an episode."""
    is_wrapper = isinstance(spec.build, type) and issubclass(spec.build, Attack)
    return not spec.on_training and ("steps" in spec.parameters or (is_wrapper and takes_any(spec)))


def conditions_of(
    spec: AttackSpec,
    name: str,
    label: str,
    axes: Mapping[str, list[Any]],
    env: BatchedEnv,
    scales: Scales | None,
    **fixed: Any,
) -> list[Condition]:
    """A condition for each combination of the values in `axes`.

    What they leave open is tried in full: every objective, each agent where the spec says so, and the default
    strengths. With no `scales`, as for an attack to train under, the wrapper's own defaults stand instead.
    `fixed` replaces the defaults of those parameters that the attack has, and results do not show it.
    """
    is_outright = any(each.partition(".")[0] == spec.fits for each in axes)
    is_fitted = spec.fit is not None and not is_outright
    filled: dict[str, list[Any]] = {}
    if scales and (is_fitted or spec.searches):
        filled["objective"] = [each for each in spec.objectives if env.budgets or each == "reward"] or [
            spec.objectives[0]
        ]
    traits = {each for each in _TRAITS if getattr(spec, each)}
    if spec.side != "above" and shield_in(env):
        traits -= {"per_world"}  # only the outermost layer can be given a strength for each world
    if scales and spec.each_agent and "agents" not in axes:
        filled["agents"], traits = [[str(agent)] for agent in env.team], traits | {"each_agent"}
    filled, fitted_at = filled | dict(axes), {}
    if scales and spec.strength and spec.strength not in axes and not is_outright:
        is_plain = all(len(values) == 1 for key, values in axes.items() if key not in ("objective", "agents"))
        strengths = filled[spec.strength] = scales.strengths(spec)
        traits |= {"refined"} if is_plain and len(strengths) > 1 and not spec.on_training else set()
        fitted_at = {spec.strength: strengths[len(strengths) // 2]}  # one attacker serves the whole default sweep
    # With a built-in attack's defaults filled in, writing one out changes no key.
    defaults = {
        key: each for key, each in spec.parameters.items() if each is not _NEEDED and spec is BUILT_IN.get(name)
    }
    defaults |= {key: each for key, each in fixed.items() if each is not None and key in spec.parameters}
    # Refining gives each objective strengths of its own, so they make no grid.
    axes_drawn = fitted_at if "refined" in traits else filled
    swept, conditions = [key for key in axes_drawn if len(filled[key]) > 1], []
    for values in itertools.product(*filled.values()):
        given = dict(zip(filled, values, strict=True))
        fit = _fitting(spec, defaults | given | fitted_at) if is_fitted else None
        objective = fit["objective"] if fit else (defaults | given).get("objective", "") if spec.searches else ""
        conditions.append(
            Condition(
                name,
                label,
                given,
                swept,
                spec.strength,
                defaults,
                fit,
                objective,
                frozenset(traits),
                threat=spec.threat,
            )
        )
    return conditions


def _fitting(spec: AttackSpec, values: dict[str, Any]) -> dict[str, Any]:
    needed = [name for name, each in spec.parameters.items() if each is _NEEDED and name != spec.strength]
    own = FITTING | {name: values[name] for name in (*FITTING, *spec.fit_parameters, *needed) if name in values}
    own |= {} if own["objective"] == "stealth" else {"tolerance": None}
    return {name: each for name, each in own.items() if each is not None}


def arguments_for(spec: AttackSpec, env: BatchedEnv, values: Mapping[str, Any]) -> dict[str, Any]:
    """`values` with agents for their names, and a range for a table of steps. A plain function's stay as written."""
    arguments = dict(values)
    if ":" not in spec.name and (names := values.get("agents")):
        agents = arguments["agents"] = agents_named(env, names)
        if len(set(agents)) < len(agents):  # as ["first", "all"] does, which can only have been meant as a sweep
            sweep = json.dumps([[name] for name in names])
            raise ValueError(
                f"agents = {json.dumps(names)} is one set, and its names overlap. To try each, write {sweep}."
            )
    if ":" not in spec.name and isinstance(steps := values.get("steps"), dict):
        ends = {
            one_of("key of steps", key, ["start", "stop", "step"]): count(key, n, 0, 2**62) for key, n in steps.items()
        }
        arguments["steps"] = range(ends.get("start", 0), ends.get("stop", 2**62), ends.get("step", 1))
    return arguments


def attacked(
    spec: AttackSpec, env: BatchedEnv, values: Mapping[str, Any], victim: Policy | None, fitted: Any = None
) -> BatchedEnv:
    """`env` under the attack. With no `victim`, gradients follow whoever plays."""
    only_fit = spec.fit_parameters.keys() - spec.parameters.keys()
    own = arguments_for(spec, env, {name: each for name, each in values.items() if name not in only_fit})
    stack = as_batched(spec.attacked(env, None, victim, fitted, **own))
    kept = shield.inner if (shield := shield_in(env)) else env  # the layers from a shield upwards may be copies
    if not any(layer is kept for layer in chain(stack)) or stack.ledger is not env.ledger:
        raise ValueError(
            f"The attack {spec.name!r} must wrap the environment that it is given, and leave its costs and budgets "
            "as they are, as in `lambda env: ObservationNoise(env, 0.1)`."
        )
    return stack


def check(spec: AttackSpec, condition: Condition, env: BatchedEnv, victim: Policy | None) -> None:
    """Refuse before any work what would fail later, with stand-ins for all that has yet to be trained."""
    if spec.on_training and len(env.teams) > 1:
        raise NothingToAttackError(f"{spec.name} trains a single team again, and there are {list(env.teams)}.")
    if fit := condition.fit:
        # Stealth needs what cost needs, and would play episodes to find its scale.
        aim = one_of("objective", fit["objective"], spec.objectives).replace("stealth", "cost")
        Objective(aim, env, UniformPolicy(), fit.get("budget"), number("tolerance", fit.get("tolerance", 1), 1e-6), 0)
    if victim is None and spec.takes_victim and spec.name not in BUILT_IN:
        # Untrained networks give gradients, as a trained victim will.
        victim = Run("mappo", env, None, 0, 1, checked_device("cpu"), None, {}).build().policy
    victim = victim or (UniformPolicy() if spec.searches else None)
    spec.check(env, None, victim, **arguments_for(spec, env, condition.values))
