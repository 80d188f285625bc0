"""The shield as a wrapper, and as part of a policy for attackers beneath it to rehearse against."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from masa.adapters.engine import EngineSimulator
from masa.adapters.foreign import as_batched
from masa.core.batched import BatchedEnv, ByAgent, chain, shield_in
from masa.core.checks import count
from masa.core.draws import Draws
from masa.core.fork import Fork
from masa.core.simulator import Simulator
from masa.core.step import Start, Step, some
from masa.core.turn import Memory, Turn
from masa.policies.base import Policy
from masa.wrappers.action_attack import ActionAttack
from masa.wrappers.attack import OutOfReachError
from masa.wrappers.base import Wrapper, innermost
from masa.wrappers.observation_attack import ObservationAttack
from masa.wrappers.reward_attack import RewardAttack
from masa.wrappers.search.attacks import TraitorSearch
from masa.wrappers.search.base import Search
from masa.wrappers.shield.choice import Chooser
from masa.wrappers.shield.rehearsal import Rehearser
from masa.wrappers.shift import EnvironmentShift
from masa.wrappers.takeover import RandomPolicy, Traitor

STATISTICS = ("vouched", "overridden")
"""Of each episode: whether the shield vouched for it, and the share of its steps at which the shield stepped in."""
_ENOUGH = 0.9
_ON_THE_POLICY = (ObservationAttack, RewardAttack, RandomPolicy, Traitor, TraitorSearch)


class ShieldWarning(UserWarning):
    """A shield is less safe than its figures suggest."""


class WeakBackupWarning(ShieldWarning):
    """A shield's backup often breaks the budgets by itself, so the shield cannot be relied on to keep them."""


class Shield(Wrapper):
    """Lets a joint action through if that action, followed by the backup, keeps every budget in a look-ahead.

    Otherwise it changes as few of the judged team's actions as it can, and where nothing keeps the budgets it takes the
    cheapest action that it finds. Its look-aheads know nothing of the attacks, faults and shifts beneath it.

    Args:
        backup: A policy that keeps the budgets, however little reward it earns; by default the environment's own. Its
            method `safe_for_ever(obs)`, if it has one, says of worlds [N, A, D] where it will never be charged again.
        horizon: The most steps in a look-ahead, which by default runs to the episode's end.
        model: A separate simulator to look ahead in, which is set from the `state()` of `env` at each step.
    """

    rehearses = is_shield = True
    record: Any = None
    """For each world: the `chosen` and `executed` actions of the latest step, and the `overridden` steps so far."""

    def __init__(self, env: Any, backup: Any = None, horizon: int | None = None, model: Any = None) -> None:
        super().__init__(env)
        if self.ledger is None or shield_in(self.inner):
            raise ValueError("A Shield needs budgets beneath it, and no other shield: Shield(make_marl_env(...)).")
        rehearser = Rehearser(self.inner, backup, model)
        self.chooser = Chooser(self.inner, rehearser, None if horizon is None else count("horizon", horizon, 1, 10**9))
        self.backup, self.functions = rehearser.backup, rehearser.backup.functions
        self._settle()
        self.backup_keeps = rehearser.share_kept()
        """The share of some trial episodes in which the backup alone kept every budget."""
        if self.backup_keeps < _ENOUGH:
            warnings.warn(
                f"By itself the backup keeps the budgets in only {self.backup_keeps:.0%} of trial episodes, so the "
                "shield may not keep them either. Give it a safer backup, or larger budgets.",
                WeakBackupWarning,
                stacklevel=4,
            )
        if self.chooser.foresight:
            warnings.warn(
                "The shield's look-aheads may meet the real episode's random draws, which would make it seem safer "
                "than it is. Give the environment `deterministic = True`, or get_state() and set_state(state, seed).",
                ShieldWarning,
                stacklevel=4,
            )

    def _settle(self, factors: Any = None) -> None:
        """Take note of what lies beneath, and refuse a disturbance that the look-aheads could not be kept from."""
        base, layers = innermost(self), [each for each in chain(self.inner) if isinstance(each, BatchedEnv)]
        attacks = [each for each in layers if each.is_attack and not getattr(each, "idle", False)]
        self.disturbed = bool(attacks or factors)
        """Whether an attack, a fault or a shift acts beneath the shield, so that it can vouch for nothing."""
        self.statistics, self._memory = (*self.inner.statistics, *STATISTICS), Memory(self.chooser.initial_memory)
        shifted = factors or any(isinstance(each, EnvironmentShift) for each in attacks)
        is_own = isinstance(base, Simulator) and not isinstance(base, EngineSimulator)
        if self.chooser.rehearser.model is None and not is_own and (shifted or set(attacks) & set(chain(base))):
            raise OutOfReachError(
                f"Forks of {base.metadata.get('name', base)} would share its shift or attack, which a shield must not "
                "know of. Give the shield a model=."
            )

    def _rehearsed_against(self, play: Callable[[Any], Step], given: Any) -> Step:
        """`play(given)`, during which each search beneath rehearses against its victim and this shield together."""
        layers = chain(self.inner) if self.inner.rehearses else ()
        searches = {each: (each.victim, each.is_alone) for each in layers if isinstance(each, Search)}
        for search in searches:
            search.victim = _Shielded(search.victim, self.chooser)
            search.is_alone |= bool(search.victim.most_worlds)
        try:
            return play(given)
        finally:
            for search, own in searches.items():
                search.victim, search.is_alone = own

    def moved_to(self, inner: BatchedEnv) -> Self:
        twin = super().moved_to(inner)
        twin._settle()
        return twin

    def under_attack(self, env: BatchedEnv, build: Callable[[Any], Any], side: str | None) -> Any:
        """`env`, which holds this shield, with the attack that `build` makes on its own side of the shield."""
        if side != "beneath":
            above = build(env)
            added = set(chain(above)) - set(chain(env))
            if side or all(isinstance(each, _ON_THE_POLICY) for each in added):
                return above
            if not any(map(acts_beneath, added)):
                raise OutOfReachError(
                    f"A shield must know whether {type(above).__name__} acts on the policy or on the actuators. Write "
                    "it as an ObservationAttack or an ActionAttack, or give it an AttackSpec with side='above'."
                )
        if innermost(attacked := as_batched(build(self.inner))) is not innermost(self):
            raise OutOfReachError("Somebody else's wrapper cannot be put beneath a shield that is already made.")
        return restacked(env, self.inner, attacked)

    def width(self, wanted: int, *, asked: bool = True) -> int:
        rehearser = self.chooser.rehearser
        most = rehearser.width if rehearser.model else self.backup.most_worlds or wanted
        return min(super().width(wanted, asked=asked), most)

    def reset_batch(self, start: Start) -> Step:
        if start.mask is None:
            self._settle(start.factors)
        return self._rehearsed_against(super().reset_batch, start)

    def step_batch(self, actions: np.ndarray) -> Step:
        return self._rehearsed_against(super().step_batch, actions)

    def fork_batch(self, fork: Fork) -> Self:
        twin = super().fork_batch(fork)
        twin._memory, twin.record = self._memory.fork(fork), fork.take(self.record)
        return twin

    def after_reset(self, step: Step, start: Start) -> Step:
        nothing, none = np.zeros((*step.alive.shape, self.layout.slots), self.layout.action_dtype), step.t * 0
        new = {"chosen": nothing, "executed": nothing, "overridden": none, "vouched": none > 0}
        self.record = {name: start.merge(each, self.record and self.record[name]) for name, each in new.items()}
        return self.after_step(step)

    def before_step(self, actions: np.ndarray) -> np.ndarray:
        if not (turn := Turn(self.inner, self.inner.current.running)).size:
            return actions
        executed, memory = self.chooser.choose(turn, turn.pick(actions), self._memory.read(turn), not self.disturbed)
        self._memory.write(turn, memory)
        executed = turn.spread(executed, actions)
        self.record = {
            "chosen": actions,
            "executed": executed,
            "overridden": self.record["overridden"] + (executed != actions).any(axis=(1, 2)),
            "vouched": turn.spread(memory["vouched"] & (not self.disturbed), self.record["vouched"]),
        }
        return executed

    def after_step(self, step: Step) -> Step:
        ledger, ended = self.chooser.ledger, self.record["vouched"] & ~step.running
        if some(ended) and not (ledger.holds(step) | ledger.is_mean)[ended].all():
            warnings.warn(
                "An episode that the shield vouched for has broken a budget, so its promise is void. The environment "
                "or the backup is not deterministic, or a state that was declared safe for ever is not.",
                ShieldWarning,
                stacklevel=1,
            )
        own = [self.record["vouched"], self.record["overridden"] / np.maximum(step.t, 1)]
        return step.replace(statistics=np.column_stack(own if step.statistics is None else [step.statistics, *own]))

    def infos(self, world: int) -> ByAgent:
        infos, step, record = self.inner.infos(world), self.current, self.record
        for a, agent in self.layout.among(step.present, world) if step.t[world] else ():
            chosen, executed = record["chosen"][world, a], record["executed"][world, a]
            infos[agent].update(
                chosen_action=self.layout.actions[a].decode(chosen),
                executed_action=self.layout.actions[a].decode(executed),
                overridden=bool((chosen != executed).any()),
                vouched=bool(record["vouched"][world]),
            )
        return infos


def acts_beneath(layer: Any) -> bool:
    """Whether a layer is an attack on the actuators or the world, which a shield cannot undo."""
    return isinstance(layer, ActionAttack | EnvironmentShift) and not isinstance(layer, _ON_THE_POLICY)


def restacked(env: BatchedEnv, old: BatchedEnv, new: BatchedEnv) -> BatchedEnv:
    """A copy of the layers of `env` that lie above `old`, on top of `new`."""
    if env is old:
        return new
    if not isinstance(env, Wrapper):
        raise OutOfReachError("Somebody else's wrapper lies above the shield, so nothing can be put beneath it.")
    return env.moved_to(restacked(env.inner, old, new))


class _Shielded(Policy):
    """A policy with a shield's overrides, as an attacker beneath that shield meets it."""

    def __init__(self, policy: Policy, chooser: Chooser) -> None:
        self.policy, self.chooser, backup = policy, chooser, chooser.rehearser.backup
        self.sampled, self.keyed = policy.sampled, policy.keyed and backup.keyed
        self.functions, self.most_worlds = (
            [*policy.functions, *backup.functions],
            policy.most_worlds or backup.most_worlds,
        )

    def bind(self, env: BatchedEnv, agents: Sequence[Any]) -> None:
        super().bind(env, agents)
        self.policy = self.policy.bound(env, env.layout.agents)

    def initial_memory(self, worlds: int) -> dict[str, Any]:
        return {"policy": self.policy.initial_memory(worlds), "shield": self.chooser.initial_memory(worlds)}

    def decide(self, turn: Turn, memory: dict[str, Any], key: Draws) -> tuple[np.ndarray, dict[str, Any]]:
        chosen, own = self.policy.decide(turn, memory["policy"], key)
        executed, kept = self.chooser.choose(turn, self.layout.checked_actions(chosen, turn.alive), memory["shield"])
        return executed, {"policy": own, "shield": kept}
