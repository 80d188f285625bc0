"""Building the environment from options, or from what a saved policy records of its training."""

import contextlib
import dataclasses
from typing import Any

from masa.adapters.workers import checked_workers
from masa.cli import parsing
from masa.cli.endings import tell
from masa.cli.options import Running, Stack
from masa.core.batched import BatchedEnv, chain
from masa.core.checks import number, one_of
from masa.core.description import own_arguments
from masa.envs.registry import built_in_classes
from masa.experiments.environments import EnvSpec, budget_spec, cost_functions
from masa.report.wording import definition
from masa.wrappers.labelled import NoLabelsError

_PLAIN_STACK = ["LabelledParallelEnv", "ConstrainedMarkovGameEnv"]
_BUDGET = "NAME=AMOUNT or NAME=AMOUNT:AGENT,AGENT"


def _budgets(options: Stack) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for name, text in parsing.pairs("--budget", options.budgets, _BUDGET).items():
        amount, colon, names = text.partition(":")
        found[name] = {"amount": number(f"The amount of --budget {name}", parsing.value(amount), low=0)}
        found[name]["agents"] = parsing.items(names) if colon else None
    for name in options.no_cost_expected or ():
        found[one_of("--budget for --no-cost-expected", name, found)]["expect_cost"] = False
    given = {"cost": options.costs, "rule": options.rules, "discount": options.discounts, "mean": options.means}
    for key, texts in given.items():
        for name, text in parsing.pairs(f"--budget-{key}", texts, bare=key == "mean").items():
            own = found[one_of(f"--budget for --budget-{key}", name, found)]
            if key == "mean":
                own |= {"kind": "mean", "max_cost": parsing.value(text) if text else None}
            else:
                own[key] = parsing.value(text) if key == "discount" else text
    return {name: budget_spec(**each) for name, each in found.items()}


def _as_recorded(asked: EnvSpec, recorded: dict[str, Any]) -> EnvSpec:
    """Fill in what the options leave out from a policy's record of the built-in environment it was trained in."""
    trained_team = next(iter(recorded["teams"].values()))
    chosen = dataclasses.replace(
        asked,
        arguments=recorded["layers"][0]["arguments"] | asked.arguments,
        team=asked.team or trained_team,
        reward_only=asked.reward_only or not (recorded["budgets"] or asked.label_fn or asked.cost_fn or asked.budgets),
    )
    if chosen.reward_only or chosen.budgets:
        return chosen
    if functions := cost_functions(recorded["budgets"]):
        raise ValueError(
            f"The policy was trained with a budget whose cost is the function {functions[0]}, and a saved policy holds "
            "no code. Give the budgets again, with --budget and --budget-cost NAME=module:name."
        )
    # Default budgets are the judged team's, so only budgets that somebody chose are kept.
    with contextlib.closing(dataclasses.replace(chosen, team=trained_team).build()) as usual:
        if usual.describe()["budgets"] == recorded["budgets"]:
            return chosen
    budgets = {b["name"]: {key: value for key, value in b.items() if key != "name"} for b in recorded["budgets"]}
    return dataclasses.replace(chosen, budgets=budgets)


def build(source: str, options: Stack, running: Running, recorded: dict[str, Any] | None = None) -> BatchedEnv:
    if ":" not in source and source.lower().endswith((".py", ".toml")):
        raise ValueError(
            f"ENV cannot be the file {source}. Name what makes the environment, as in my_env:make for make in "
            "my_env.py. A study runs with: masa run STUDY.toml"
        )
    budgets = _budgets(options)
    if options.reward_only and (options.label_fn or options.cost_fn or budgets):
        raise ValueError("--reward-only does without labels and budgets. Leave out --label-fn, --cost-fn and --budget.")
    team = None if options.team is None else parsing.items(options.team)
    arguments = parsing.values("--env-arg", options.env_args)
    workers, timeout = checked_workers(running.workers, running.timeout, "--")
    asked = EnvSpec(
        source, arguments, team, budgets, options.label_fn, options.cost_fn, options.reward_only, workers, timeout
    )
    try:
        return (_as_recorded(asked, recorded) if recorded else asked).build()
    except NoLabelsError as error:
        error.add_note("On the command line, give --label-fn module:name, or --reward-only to do without budgets.")
        raise


def _settings(description: dict[str, Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """What an environment was set up with, by the option that would give each."""
    layers = [layer["arguments"] for layer in description["layers"]]
    made = [each["make"] for each in layers if isinstance(each.get("make"), dict)]
    given = arguments | layers[0] | {name: value for each in made for name, value in each.items() if name != "function"}
    return {f"--env-arg {name}": value for name, value in given.items() if name != "make"} | {
        "--label-fn": [each["label_fn"] for each in layers if "label_fn" in each],
        "--cost-fn": [each["cost_fn"] for each in layers if "cost_fn" in each],
        "--team": next(iter(description["teams"].values())),
        "--budget": [
            f"{each['name']}={each['amount']:g}:{','.join(each['agents'])}"
            + (f" ({definition(each, '')})" if each.keys() & {"cost", "discount", "kind"} else "")
            for each in description["budgets"]
        ],
    }


def _differences(training: dict[str, Any], env: BatchedEnv, options: Stack) -> list[str]:
    """What the policy was trained with and `env` is without, unless an option has asked for that."""
    trained = _settings(training["environment"], training.get("arguments", {}))
    now = _settings(env.describe(), own_arguments(chain(env)))
    asked = {f"--env-arg {name}": True for name in parsing.pairs("--env-arg", options.env_args)} | {
        "--label-fn": options.label_fn or options.reward_only,
        "--cost-fn": options.cost_fn or options.reward_only,
        "--team": options.team,
        "--budget": options.budgets or options.reward_only or options.team,
    }
    return [
        f"{option}={value!r}" if " " in option else f"{option} {', '.join(map(str, value))}"
        for option, value in trained.items()
        if value != now.get(option) and (value or " " in option) and not asked.get(option)
    ]


def for_policy(
    policy: Any,
    source: str | None,
    options: Stack,
    running: Running,
    as_given: bool = False,
    was: str = "The policy was trained",
) -> BatchedEnv:
    """The environment to audit in. A saved file chooses among built-in ids only, so it never names code to run."""
    training: Any = getattr(policy, "training", None)
    recorded = training.get("environment") if isinstance(training, dict) else None
    if source is not None:
        env = build(source, options, running)
        if recorded and (differences := _differences(training, env, options)):
            message = f"{was} with {'; '.join(differences)}, and {source} is not set up so."
            if not as_given:
                env.close()
                raise ValueError(f"{message} Give each again, or use {source} as it is with --env-as-given.")
            tell(f"Note: {message}")
        return env
    give = "Give ENV after POLICY, as an id or module:name."
    if not recorded:
        raise ValueError(f"This policy does not say which environment it is for. {give}")
    name, (simulator, *wrappers) = recorded["name"], recorded["layers"]
    known = name.removesuffix("_v0")
    if simulator["class"] not in built_in_classes(known):
        raise ValueError(f"{was} on {name!r}, which is not a built-in environment. {give}")
    if (classes := [layer["class"] for layer in wrappers]) not in ([], _PLAIN_STACK):
        raise ValueError(f"{was} on {name} inside {classes}, which cannot be rebuilt. {give}")
    for key in ("label_fn", "cost_fn"):
        if any(key in layer["arguments"] for layer in wrappers) and not (getattr(options, key) or options.reward_only):
            raise ValueError(
                f"{was} with its own {key}, and a saved policy holds no code. Give it again with "
                f"--{key.replace('_', '-')} module:name, or give ENV and --env-as-given to use that environment's own."
            )
    return build(known, options, running, recorded)
