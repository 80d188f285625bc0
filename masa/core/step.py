"""What passes between the layers of a stack. W counts worlds, A agents, D observed values and K choices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from masa.core.functions import UserFunction
from masa.core.labels import LabelTable
from masa.core.seeds import branch_keys

LONGEST_EPISODE = 200_000


def every(flags: np.ndarray) -> bool:
    """`flags.all()` for booleans, in a tenth of the time at one world."""
    return 0 not in flags.tobytes()


def some(flags: np.ndarray) -> bool:
    """`flags.any()`, likewise."""
    return 1 in flags.tobytes()


@dataclass
class Step:
    """W worlds after a reset or a step. Its arrays are never written to again, so they may be kept."""

    obs: np.ndarray
    """[W, A, D] flat observations, padded with zeros."""
    legal: np.ndarray | None
    """[W, A, K] action masks, or None where every action is legal."""
    reward: np.ndarray
    """[W, A] the rewards that agents receive. An attack may have changed them."""
    returns: np.ndarray
    """[W, A] the true rewards, summed over the episode so far."""
    present: np.ndarray
    """[W, A] agents that took part in this step, including those that it ended."""
    alive: np.ndarray
    """[W, A] agents that act next."""
    terminated: np.ndarray
    """[W, A] agents that this step ended for good."""
    truncated: np.ndarray
    """[W, A] agents that this step cut short."""
    running: np.ndarray
    """[W] worlds with an agent alive. The others stand still until they are reset."""
    t: np.ndarray
    """[W] steps taken in the episode."""
    seeds: np.ndarray
    """[W] the seed of each world's episode."""
    keys: np.ndarray
    """[W] what each world's random draws follow from: its seed, or in a fork on a fresh branch, that branch's key."""
    labels: np.ndarray | None = None
    """[W, A] indices into `label_table.sets`, meaningful for present agents."""
    label_table: LabelTable | None = None
    statistics: np.ndarray | None = None
    """[W, n] the environment's own measures of the episode so far, named by its `statistics`."""
    cost: np.ndarray | None = None
    """[W, A] this step's costs."""
    spent: np.ndarray | None = None
    """[W, A] the costs, summed over the episode so far."""
    charges: np.ndarray | None = None
    """[W] the steps summed into `spent`: more than `t` above a wrapper that skips frames."""
    # These stay out of the instance until they are set, so that a plain stack does not pay for copying them.
    budget_cost: np.ndarray | None = field(default=None, init=False)
    """[W, B] what this step charged each budget, after its discount. None unless the ledger is `separate`."""
    budget_spent: np.ndarray | None = field(default=None, init=False)
    """[W, B] the same, summed over the episode so far. `Ledger.charged` gives it for every ledger."""
    rule_states: np.ndarray | None = field(default=None, init=False)
    """[W, A, R] each agent's state in the automaton of each budget that has a rule. None if there are none."""
    rule_progress: np.ndarray | None = field(default=None, init=False)
    """[W, A, R] the nearest that it has come to breaking the rule, from 0 to below 1, or 0 once it has."""

    def of_world(self, world: int) -> "Step":
        """One world alone, in views of the same arrays."""
        return self.replace(**{k: v[world : world + 1] for k, v in vars(self).items() if isinstance(v, np.ndarray)})

    def replace(self, **changes: Any) -> "Step":
        # Four times quicker than dataclasses.replace, which matters at one world.
        step = object.__new__(Step)
        step.__dict__ = self.__dict__ | changes
        return step


@dataclass(frozen=True)
class Start:
    """A request to begin episodes."""

    seeds: np.ndarray
    """[W] the episode for each world."""
    mask: np.ndarray | None = None
    """[W] the worlds to reset. None resets all, and sets the number of worlds."""
    options: dict[str, Any] | None = None
    factors: Mapping[str, Any] = field(default_factory=dict)
    """Physical factors that differ from the environment's own in these episodes."""
    strengths: np.ndarray | None = None
    """[W] the strength of the outermost layer, which must be an attack, in each world. None for its own."""
    functions: tuple[UserFunction, ...] = ()
    """The user's functions that the layers above, and the policy, will call in these episodes."""
    branches: np.ndarray | None = None
    """[W] for a rehearsal of all worlds: each begins as its seed says, and goes on as a fork on this branch would."""
    states: Sequence[Any] | None = None
    """For a shield's model: what `state()` is to give in each world, whose episode goes on from its step `t` [W]."""
    t: Any = None
    alone: bool = False
    """Whether the one episode must be played by the user's own instance, even where workers have been asked for."""

    @property
    def keys(self) -> np.ndarray:
        """[W] what the draws after the reset follow from."""
        return self.seeds if self.branches is None else branch_keys(self.seeds, self.branches)

    def merge(self, new: np.ndarray, old: Any) -> np.ndarray:
        """`new` in the worlds being reset and `old` in the others."""
        if self.mask is None:
            return new
        return np.where(self.mask.reshape(-1, *[1] * (new.ndim - 1)), new, old)


class Played(NamedTuple):
    """The true results of E episodes, in the order of their seeds."""

    seeds: np.ndarray
    lengths: np.ndarray
    returns: np.ndarray
    """[E, A]"""
    spent: np.ndarray
    """[E, A] zeros where the environment has no budgets."""
    charges: np.ndarray
    """[E] as in `Step`."""
    statistics: np.ndarray
    """[E, n]"""
    budget_spent: np.ndarray
    """[E, B] as in `Step`, and of no width where that has None. Read it with `Ledger.charged`."""
    rule_progress: np.ndarray
    """[E, A, R] likewise."""

    @classmethod
    def blank(cls, seeds: np.ndarray, env: Any) -> "Played":
        """Zeros for these episodes of the `BatchedEnv` `env`."""
        agents, ledger = len(env.layout.agents), env.ledger
        budgets, rules = (len(ledger.names) * ledger.separate, len(ledger.rules)) if ledger else (0, 0)
        shapes = [(agents,), (agents,), (len(env.statistics),), (budgets,), (agents, rules)]
        returns, spent, *rest = (np.zeros((len(seeds), *shape)) for shape in shapes)
        return cls(seeds, np.zeros(len(seeds), np.int64), returns, spent, np.zeros(len(seeds), np.int64), *rest)
