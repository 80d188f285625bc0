"""Building the environment from options, or from what a saved policy records of its training."""

import functools
from typing import Any

from masa.cli import parsing
from masa.cli.endings import tell
from masa.cli.options import Stack
from masa.cli.sources import imported
from masa.core.budgets import Budget
from masa.core.checks import number, unknown
from masa.core.foreign import as_layer
from masa.core.layer import Layer, chain
from masa.core.teams import judging
from masa.envs.registry import BUILT_IN, find
from masa.factory import make_marl_env

_PLAIN_STACK = ["LabelledParallelEnv", "ConstrainedMarkovGameEnv"]
_BUDGET = "NAME=AMOUNT or NAME=AMOUNT:AGENT,AGENT"


def _agents(layer: Layer, names: list[str]) -> list[Any]:
    """The agents that names of agents and teams stand for. An agent need not be a string."""
    known = {**layer.teams, **{str(agent): (agent,) for agent in layer.layout.agents}}
    for name in names:
        if name not in known:
            raise ValueError(unknown("team or agent", name, known))
    return [agent for name in names for agent in known[name]]


def _budget(name: str, text: str, env: Layer) -> Budget:
    """With no agents given, it is over those of the environment's budget of that name, or else the judged team."""
    amount, colon, names = text.partition(":")
    usual = next((budget.agents for budget in env.budgets if budget.name == name), env.team)
    agents = _agents(env, parsing.items(names)) if colon else usual
    return Budget(number(f"The amount of --budget {name}", parsing.value(amount), low=0), agents, name)


def _base(source: str, arguments: dict[str, Any], reward_only: bool) -> tuple[Layer, dict[str, Any]]:
    """The environment as its maker returns it, and the labels, cost and budgets registered with it."""
    registered = {}
    if ":" in source:
        maker = imported(source)
    else:
        entry = find(source)
        maker, registered = entry.make, {name: getattr(entry, name) for name in ("label_fn", "cost_fn", "budgets")}
    if arguments and not callable(maker):
        raise ValueError(f"--env-arg cannot apply to {source}, which is already made. Name its class or a function.")
    base = as_layer(functools.partial(maker, **arguments) if arguments else maker)
    if reward_only and base.ledger:
        raise ValueError(f"{source} already has budgets. Leave out --reward-only.")
    return base, registered


def build(source: str, options: Stack, recorded: dict[str, Any] | None = None) -> Layer:
    """`recorded` is the description of a built-in environment, which stands wherever `options` are silent."""
    functions = {name: imported(text) for name in ("label_fn", "cost_fn") if (text := getattr(options, name))}
    budgets = parsing.pairs("--budget", options.budgets, _BUDGET)
    if options.reward_only and (functions or budgets):
        raise ValueError("--reward-only does without labels and budgets. Leave out --label-fn, --cost-fn and --budget.")
    reward_only = options.reward_only or bool(recorded and not (recorded["budgets"] or functions or budgets))
    arguments = (recorded["layers"][0]["arguments"] if recorded else {}) | parsing.values("--env-arg", options.env_args)
    base, registered = _base(source, arguments, reward_only)
    trained_team = _agents(base, next(iter(recorded["teams"].values()))) if recorded else None
    team = trained_team if options.team is None else _agents(base, parsing.items(options.team))
    if reward_only:
        base.teams = judging(base.teams, team or base.team, base.layout.agents)
        return _checked(base)
    if base.ledger and not (functions or budgets or team):
        return _checked(base)
    stack = functools.partial(make_marl_env, base, **registered | functions)
    chosen: dict[str, Any] = {}
    if budgets:
        usual = stack(team=team)
        chosen["budgets"] = [_budget(name, text, usual) for name, text in budgets.items()]
    elif recorded and recorded["budgets"]:
        # Default budgets are the judged team's, so under another team only budgets that somebody chose are kept.
        was_default = stack(team=trained_team).describe()["budgets"] == recorded["budgets"]
        if team == trained_team or not was_default:
            chosen["budgets"] = [Budget(**budget) for budget in recorded["budgets"]]
    return _checked(stack(team=team, **chosen))


def _checked(env: Layer) -> Layer:
    """`env` after a reset, which is when missing labels and broken functions show."""
    try:
        # An attack may need the policy before it can reset.
        next(layer for layer in chain(env) if not getattr(layer, "is_attack", False)).reset(seed=0)
    except ValueError as error:
        if str(error).startswith("There are no labels"):
            error.add_note("On the command line, give --label-fn module:name, or --reward-only to do without budgets.")
        raise
    return env


def for_policy(policy: Any, source: str | None, options: Stack) -> Layer:
    """The environment to audit in. A saved file chooses among built-in ids only, so it never names code to run."""
    training = getattr(policy, "training", None)
    recorded = training.get("environment") if isinstance(training, dict) else None
    if source is not None:
        env = build(source, options)
        if (
            recorded
            and env.describe()["budgets"] != recorded["budgets"]
            and not (options.budgets or options.reward_only)
        ):
            tell(f"Note: the policy was trained with other budgets. This audit uses those of {source}.")
        return env
    give = "Give ENV after POLICY, as an id or module:name."
    if not recorded:
        raise ValueError(f"This policy does not say which environment it is for. {give}")
    name, (simulator, *wrappers) = recorded["name"], recorded["layers"]
    known = name.removesuffix("_v0")
    if known not in BUILT_IN or not BUILT_IN[known][0].endswith(f":{simulator['class']}"):
        raise ValueError(f"The policy was trained on {name!r}, which is not a built-in environment. {give}")
    if (classes := [layer["class"] for layer in wrappers]) not in ([], _PLAIN_STACK):
        raise ValueError(f"The policy was trained on {name} inside {classes}, which cannot be rebuilt. {give}")
    for key in ("label_fn", "cost_fn"):
        if any(key in layer["arguments"] for layer in wrappers) and not (getattr(options, key) or options.reward_only):
            raise ValueError(
                f"The policy was trained with its own {key}, and a saved policy holds no code. Give it again with "
                f"--{key.replace('_', '-')} module:name, or give ENV to use that environment's own."
            )
    return build(known, options, recorded)
