"""The options that commands share, as they were typed."""

from dataclasses import MISSING, dataclass, fields
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, get_args

import typer


def _option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, show_default=False)


Repeated = list[str] | None
ENV_HELP = "An id from `masa list` or another library, or module:name of an environment or of what makes one."
Env = Annotated[str, typer.Argument(metavar="ENV", help=ENV_HELP)]
PolicyName = Annotated[
    str,
    typer.Argument(
        metavar="POLICY", help="A policy's or a run's folder, a zoo team, an ONNX file, a URL, or module:name."
    ),
]


@dataclass
class Output:
    out: Annotated[Path, _option("--out", "DIR", "The folder for the results.")]
    overwrite: Annotated[bool, _option("--overwrite", None, "Replace its results, once the new ones are done.")] = False

    @property
    def folder(self) -> Path:
        return self.out.expanduser()


@dataclass
class AuditOutput(Output):
    """An audit trains no team, so it can be run without a thought for where its results go."""

    out: Annotated[Path | None, _option("--out", "DIR", "The folder for the results. Default: a new one in runs.")] = (
        None  # type: ignore[assignment]
    )

    def __post_init__(self) -> None:
        self.out = self.out or Path("runs", f"audit-{datetime.now():%Y%m%d-%H%M%S}")


@dataclass
class Running:
    seed: Annotated[int | None, _option("--seed", "N", "The same seed gives the same results. Default: 0.")] = None
    num_envs: Annotated[int | None, _option("--num-envs", "N", "Worlds side by side.")] = None
    workers: Annotated[
        int | None, _option("--workers", "N", "Processes for a slow ENV's worlds (0 for none), or for a study's jobs.")
    ] = None
    timeout: Annotated[
        float | None, _option("--timeout", "SECONDS", "How long a worker may take over a reset or step. Default: 120.")
    ] = None


@dataclass
class Stack:
    env_args: Annotated[Repeated, _option("--env-arg", "NAME=VALUE", "An argument for ENV. Repeatable.")] = None
    budgets: Annotated[
        Repeated,
        _option("--budget", "NAME=AMOUNT[:AGENT,...]", "Repeatable. Together they replace the default budgets."),
    ] = None
    costs: Annotated[
        Repeated,
        _option("--budget-cost", "NAME=COST", "That --budget's own cost: a label, an info key or module:name."),
    ] = None
    rules: Annotated[Repeated, _option("--budget-rule", "NAME=FORMULA", "A temporal rule as its cost.")] = None
    discounts: Annotated[Repeated, _option("--budget-discount", "NAME=DISCOUNT", "Discount its cost.")] = None
    means: Annotated[
        Repeated, _option("--budget-mean", "NAME[=MAX_COST]", "Limit its expected cost, and not each episode's.")
    ] = None
    no_cost_expected: Annotated[
        Repeated, _option("--no-cost-expected", "NAME", "A --budget that can be held though nothing charges it.")
    ] = None
    team: Annotated[str | None, _option("--team", "NAME|AGENT,...", "The team to attack and judge.")] = None
    label_fn: Annotated[str | None, _option("--label-fn", "MODULE:NAME", "Labels what happened to an agent.")] = None
    cost_fn: Annotated[str | None, _option("--cost-fn", "MODULE:NAME", "Turns labels into a cost.")] = None
    reward_only: Annotated[bool, _option("--reward-only", None, "Do without labels, costs and budgets.")] = False


@dataclass
class Training:
    algorithm: Annotated[str | None, _option("--algorithm", "NAME", "From `masa list`. Default: mappo.")] = None
    steps: Annotated[str | None, _option("--steps", "N", "Training steps, such as 1e6 or 2_000_000.")] = None
    device: Annotated[str | None, _option("--device", "NAME", "Where to learn, such as cuda. Default: cpu.")] = None
    against: Annotated[str | None, _option("--against", "observation=SIZE", "A threat to harden against.")] = None
    settings: Annotated[Repeated, _option("--set", "NAME=VALUE", "A hyper-parameter. Repeatable.")] = None


@dataclass
class Auditing:
    episodes: Annotated[str | None, _option("--episodes", "N", "For each attack and strength.")] = None
    quick: Annotated[bool, _option("--quick", None, "Leave out the attacks that learn or search.")] = False
    threats: Annotated[
        Repeated, _option("--threat", "KIND[=S1,S2]", "observation, action, takeover or shift. Repeatable.")
    ] = None
    effort: Annotated[str | None, _option("--effort", "N", "Steps that a search may rehearse for each episode.")] = None
    attacks: Annotated[
        Repeated, _option("--attack", "NAME[=S1,S2]", "Try only these attacks, at these strengths. Repeatable.")
    ] = None
    attack_steps: Annotated[
        str | None, _option("--attack-steps", "N", "How long each attack that is fitted learns or searches.")
    ] = None
    factors: Annotated[
        Repeated, _option("--factor", "NAME=LOW,HIGH", "A range for environment_shift to search. Repeatable.")
    ] = None
    version: Annotated[
        str | None, _option("--version-tag", "TEXT", "Stands for a served POLICY, so that its trials are reused.")
    ] = None
    shield: Annotated[
        bool, _option("--shield", None, "Audit without and with a shield, and compare. --require judges the second.")
    ] = False
    backup: Annotated[
        str | None, _option("--backup", "POLICY", "The shield's backup, where ENV has none of its own.")
    ] = None
    require: Annotated[
        float | None,
        _option("--require", "SHARE", "Each budget must hold in this share of episodes. Exit 3: breaks; 4: undecided."),
    ] = None


@dataclass
class Studying:
    dry_run: Annotated[bool, _option("--dry-run", None, "Check a study and list its jobs. Nothing is written.")] = False
    scheduler: Annotated[str | None, _option("--scheduler", "ADDRESS", "Run a study on this Dask cluster.")] = None
    wait: Annotated[
        float | None, _option("--wait", "SECONDS", "How long that cluster may have no worker. Default: 3600.")
    ] = None


def given(*groups: Any) -> list[str]:
    """The flags of the options that were typed."""
    return [
        get_args(each.type)[1].default  # where typer keeps the flag of an annotation
        for group in groups
        for each in fields(group)
        if each.default is not MISSING and getattr(group, each.name) != each.default
    ]
