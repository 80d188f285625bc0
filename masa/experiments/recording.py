"""Keeping a trial's broken episodes, step by step, so that they can be opened and played again without the attacker."""

import itertools
import json
import math
from typing import Any, cast

import numpy as np

from masa.adapters.foreign import ForeignEnv
from masa.core.batched import BatchedEnv, chain, shield_in
from masa.core.labels import ABSENT, UNLABELLED
from masa.core.step import Start, Step
from masa.experiments.jobs import Result
from masa.policies.base import Player, Policy
from masa.report.counterexamples import Steps, tapes_of
from masa.rollout import play
from masa.wrappers.action_attack import ActionAttack
from masa.wrappers.base import Wrapper
from masa.wrappers.observation_attack import ObservationAttack
from masa.wrappers.recorded import replayed
from masa.wrappers.search.attacks import TraitorSearch
from masa.wrappers.shield.wrapper import acts_beneath
from masa.wrappers.shift import EnvironmentShift
from masa.wrappers.takeover import RandomAction, Traitor

_MOST_VALUES, _MOST_OF_ONE_EPISODE = 1_000_000, 10_000_000  # observed values
_FEW_VALUES, _FEW_EPISODES = 50_000, 10


def _added_attack(env: BatchedEnv, base: BatchedEnv) -> tuple[Any, dict[str, Any] | None]:
    """The attack that `env` adds to `base`, and how `replayed` would repeat it.

    A stack of several has neither. Nor has one with the user's own `step` or `reset`, whose effects are not seen.
    """
    own = set(map(id, chain(base)))
    layers = [each for each in chain(env) if id(each) not in own]
    added = [each for each in layers if isinstance(each, BatchedEnv) and each.is_attack]
    if env is base:
        return None, {"kind": "none", "arguments": {}}
    if len(added) != 1 or any(isinstance(each, ForeignEnv) for each in layers[: layers.index(added[0])]):
        return None, None
    if not isinstance(attack := added[0], ObservationAttack | ActionAttack | EnvironmentShift):
        return None, None
    if isinstance(attack, EnvironmentShift):
        return attack, {"kind": "shift", "arguments": {"factors": attack.shift}}
    arguments: dict[str, Any] = {"agents": list(map(str, attack.attacked)), "clip": attack.clip}
    if isinstance(attack, ActionAttack):
        is_takeover = isinstance(attack, TraitorSearch | Traitor | RandomAction)
        is_beneath = attack in chain(shield) if (shield := shield_in(env)) else acts_beneath(attack)
        how = {"kind": "action", "side": "beneath" if is_beneath else "above"}
        return attack, how | {"arguments": arguments | {"relative": not is_takeover}}
    if attack.epsilon < math.inf:
        arguments["epsilon"] = attack.epsilon
    if (attack.scale != 1).any():
        rows = zip(attack.layout.observations, attack.scale, strict=True)
        arguments["scale"] = {str(codec.agent): row[: codec.size].tolist() for codec, row in rows}
    return attack, {"kind": "observation", "arguments": arguments}


def _labels(step: Step) -> np.ndarray:
    """[W, A] each agent's labels as JSON, or null where they lie beneath somebody else's wrapper."""
    if not step.label_table or step.labels is None:
        return np.full(step.present.shape, "null")
    ids, places = np.unique(step.labels * step.present, return_inverse=True)
    names = [json.dumps(sorted(map(str, step.label_table.sets[i] - ABSENT - UNLABELLED))) for i in ids]
    return np.array(names)[places].reshape(step.labels.shape)


class _Recorder(Wrapper):
    """Writes down each step of the stack beneath it. Where an episode is played twice, the later play counts."""

    plays_beneath = True  # so that a search is not told of a victim again, which would make it forget its plans

    def __init__(self, env: BatchedEnv, base: BatchedEnv, policy: Policy) -> None:
        super().__init__(env)
        self._attack, how = _added_attack(env, base)
        self._kind, self._relative = how and how["kind"], bool(how and how["arguments"].get("relative"))
        ours = (each for each in chain(self) if isinstance(each, BatchedEnv))
        self._wrappers: list[Any] = list(itertools.takewhile(lambda each: isinstance(each, Wrapper), ours))
        # A policy that keeps no state of its own can be asked what it would have done, had it seen the truth.
        may_ask = self._kind == "observation" and not policy.bound(env, env.layout.agents).most_worlds
        self._honest = Player(policy, self._attack.inner) if may_ask else None
        self._written: list[Steps] = []
        self._plays: Any = None
        self._latest: dict[int, int] = {}

    def after_reset(self, step: Step, start: Start) -> Step:
        self._plays = start.merge(np.full(len(step.t), len(self._written)), self._plays)
        self._latest |= dict(zip(step.seeds.tolist(), self._plays.tolist(), strict=True))
        return step

    def step_batch(self, actions: np.ndarray) -> Step:
        before, ledger = self.current, self.ledger
        true = self._attack.inner.current.obs if self._kind == "observation" else before.obs
        unknown = np.full_like(actions, np.nan) if self._kind == "observation" else actions
        honest = self._honest.actions() if self._honest else unknown
        step = super().step_batch(actions)
        row = {"play": self._plays, "seed": step.seeds, "step": step.t, "acting": before.alive, "true": true}
        row |= {"chosen": actions, "honest": honest, "executed": self._wrappers[-1].passed}
        row["tape"] = self._tape(true, before.obs)
        row |= {"played": self._attack.passed} if isinstance(self._attack, TraitorSearch) else {}
        if ledger and step.spent is not None:
            row |= {"labels": _labels(step), "charged": ledger.charged(step)}
            row["cost"] = step.spent - np.where((before.t > 0)[:, None], cast(np.ndarray, before.spent), 0)
            row["over"] = ~(ledger.holds(step) | ledger.is_mean)
        self._written.append({name: each[before.running] for name, each in row.items()})
        return step

    def _tape(self, true: np.ndarray, shown: np.ndarray) -> np.ndarray:
        if self._kind != "action":
            old, new, added = true, shown, True
        else:
            old, new = self._wrappers[self._wrappers.index(self._attack) - 1].passed, self._attack.passed
            added = self.layout.continuous & self._relative
        changed = (new != old) if self._kind in ("action", "observation") else np.zeros(new.shape, bool)
        with np.errstate(invalid="ignore"):  # infinite readings
            return np.where(changed, new - np.where(added, old, 0).astype(np.float64), np.nan)

    def steps(self) -> Steps:
        found = {name: np.concatenate([row[name] for row in self._written]) for name in self._written[0]}
        latest = np.flatnonzero(found.pop("play") == [self._latest[seed] for seed in found["seed"].tolist()])
        order = latest[np.lexsort((found["step"][latest], found["seed"][latest]))]
        found = {name: each[order] for name, each in found.items()}
        if isinstance(self._attack, TraitorSearch):  # a traitor plays all its steps, whatever another policy would do
            played = found.pop("played")  # before any shield has overridden it
            for rows in np.split(np.arange(len(order)), np.flatnonzero(found["step"] == 1)[1:]):
                is_traitor = ~np.isnan(found["tape"][rows]).all(axis=(0, 2))
                found["tape"][rows] = np.where(is_traitor[:, None], played[rows], np.nan)
        return found


def recorded(policy: Policy, env: BatchedEnv, base: BatchedEnv, seeds: np.ndarray) -> Steps:
    """Every step of these episodes of `env`, which is `base` under at most one attack."""
    play(policy, recorder := _Recorder(env, base, policy), seeds)
    return recorder.steps()


def keep_counterexamples(
    result: Result,
    earlier: Result | None,
    policy: Policy,
    env: BatchedEnv,
    base: BatchedEnv,
    seeds: np.ndarray,
    in_full: bool,
) -> None:
    """Give `result` the steps of its first broken episodes: many if `in_full`, and otherwise a few.

    Each is played once more to record it, and is kept only if its tape alone then breaks the same budgets.
    """
    (attack, how), table, ledger = _added_attack(env, base), result.episodes, base.ledger
    result.record["replay"], result.arrays = how, earlier.arrays if earlier else {}
    if how is None or result.record["repetition"] != "repeats":
        return
    is_broken = np.asarray(table["satisfied"] == 0 if ledger else np.zeros(len(table), bool))
    # Whom a search for reward takes over is of interest in every episode.
    wanted = is_broken | (isinstance(attack, TraitorSearch) and attack.aim.objective == "reward" and not earlier)
    wanted[: len(earlier.episodes) if earlier else 0] = False
    values, kept = table["length"].to_numpy() * base.layout.measured.size, result.arrays.get("step", np.zeros(0))
    episodes = np.flatnonzero(wanted & (values <= _MOST_OF_ONE_EPISODE))
    episodes = episodes if in_full else episodes[: _FEW_EPISODES - np.count_nonzero(kept == 1)]
    room = (_MOST_VALUES if in_full else _FEW_VALUES) - len(kept) * base.layout.measured.size
    episodes = episodes[: max(np.count_nonzero(values[episodes].cumsum() <= room), int(not len(kept)))]
    if not len(episodes):
        return
    steps = recorded(policy, env, base, seeds[episodes])
    tapes = tapes_of(steps)
    if isinstance(attack, TraitorSearch):
        chosen = np.sum([~np.isnan(tape).all(axis=(0, 2)) for tape in tapes.values()], axis=0)
        result.record["chosen"] = (chosen + result.record.get("chosen", 0)).tolist()
    if ledger and len(episodes := episodes[is_broken[episodes]]):
        again = ledger.holds(play(policy, replayed(base, how, tapes), seeds[episodes]))
        held = table[[f"{name}_satisfied" for name in ledger.names]].to_numpy()[episodes]
        rows = np.isin(steps["seed"], seeds[episodes[(again == held).all(axis=1)]])
        new = {name: each[rows] for name, each in steps.items()}
        result.arrays = {name: np.concatenate([result.arrays.get(name, each[:0]), each]) for name, each in new.items()}
