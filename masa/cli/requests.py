"""The arguments for `train` and `audit`. An audit's are checked here, since it may follow hours of training."""

from typing import Any

from masa.auditing.requests import check_size, conditions_for, ladders_for, requested
from masa.cli import parsing
from masa.cli.options import Auditing, Running, Training
from masa.core.batched import BatchedEnv
from masa.core.checks import number, one_of
from masa.core.seeds import checked_seed
from masa.experiments.attacks import scales_of
from masa.experiments.jobs import MOST_ATTACK_STEPS, MOST_EFFORT, MOST_EPISODES
from masa.experiments.sources import policy_from
from masa.learners.registry import ALGORITHMS
from masa.wrappers.shield.wrapper import Shield
from masa.wrappers.threats import SEARCHES, threats_from

_SHIELDED_EPISODES = 50  # a search seldom ends early against a shield, and 50 can show 90 % in spite of one break
_NOT_SETTINGS = ("algorithm", "env", "steps", "seed", "num_envs", "device", "checkpoint", "start_from", "progress")


def for_training(options: Training, running: Running) -> dict[str, Any]:
    """All that decides which policy results, apart from the environment. `train` checks it before its first step."""
    settings = parsing.values("--set", options.settings)
    for name in settings:
        if name in _NOT_SETTINGS:
            raise ValueError(f"{name} is not a hyper-parameter, so --set cannot change it. See --help for the options.")
    if options.against is not None:
        settings["against"] = parsing.values("--against", [options.against])
    usual = "mappo_lagrangian" if "against" in settings else "mappo"
    return {
        "algorithm": one_of("algorithm", usual if options.algorithm is None else options.algorithm, ALGORITHMS),
        "steps": parsing.whole("--steps", options.steps),
        "seed": checked_seed(running.seed or 0),
        "num_envs": running.num_envs,
        **settings,
    }


def _strengths(option: str, texts: list[str] | None) -> dict[str, Any] | None:
    return {
        name: [parsing.value(each) for each in parsing.items(text)] if text else None
        for name, text in parsing.pairs(option, texts, "NAME or NAME=S1,S2", bare=True).items()
    } or None


def for_audit(options: Auditing, running: Running, env: BatchedEnv, *, before_training: bool) -> dict[str, Any]:
    attacks, threats = _strengths("--attack", options.attacks), _strengths("--threat", options.threats)
    episodes = parsing.whole("--episodes", options.episodes, MOST_EPISODES)
    if options.shield and not (attacks or threats or options.quick):
        usual = scales_of(env).strengths(SEARCHES["observation"])
        threats = {"observation": [usual[len(usual) // 2]], "takeover": [1]}
        episodes = episodes or (_SHIELDED_EPISODES if options.require is None else None)
    factors = {
        name: tuple(map(parsing.value, parsing.items(text)))
        for name, text in parsing.pairs("--factor", options.factors, "NAME=LOW,HIGH").items()
    } or None
    wanted, _ = requested(attacks, threats, options.quick)
    shifts = any(each.kind == "shift" for each in (threats_from(threats) if threats else ()))
    if factors and not shifts and not any("search" in each.spec.fit_parameters for each in wanted.values()):
        raise ValueError("--factor is for environment_shift, which is not tried. Add --attack environment_shift.")
    arguments: dict[str, Any] = {
        "threats": threats,
        "effort": parsing.whole("--effort", options.effort, MOST_EFFORT),
        "attacks": attacks,
        "quick": options.quick,
        "episodes": episodes,
        "attack_steps": parsing.whole("--attack-steps", options.attack_steps, MOST_ATTACK_STEPS),
        "factors": factors,
        "version": options.version,
        "seed": checked_seed(running.seed or 0),
    }
    if before_training and threats:
        ladders_for(threats, env, None, factors, {}, None)
    if before_training:
        check_size(conditions_for(wanted, env, None, factors, None if attacks else {}), arguments["episodes"] or 1)
    if options.require is not None:
        arguments["require"] = number("--require", options.require, 0, 1)
        if not env.budgets:
            raise ValueError(
                "--require needs budgets, and this audit has none. Give labels and budgets, or leave it out."
            )
    return arguments


def shield_for(options: Auditing, env: BatchedEnv) -> Shield | None:
    """The shield, if one is asked for. Making it shows whether there is a backup that keeps the budgets."""
    if options.backup and not options.shield:
        raise ValueError("--backup is for a shield. Add --shield.")
    try:
        return Shield(env, policy_from(options.backup) if options.backup else None) if options.shield else None
    except ValueError as error:
        if "has no backup" in str(error):
            error.add_note("On the command line, give --backup module:name.")
        raise
