"""Playing the backup ahead, on forks of the environment or in a model of it."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from masa.adapters.foreign import adapter_in, as_batched
from masa.core.batched import BatchedEnv, chain, functions_in
from masa.core.choosing import is_legal
from masa.core.draws import Draws
from masa.core.fork import Fork
from masa.core.functions import obstacle
from masa.core.purity import Purity, is_vouched_for
from masa.core.seeds import branch_keys, episode_seeds
from masa.core.simulator import Simulator
from masa.core.step import LONGEST_EPISODE, Start, some
from masa.core.turn import Memory, Turn, copied
from masa.policies.base import Lineup, Player, Policy, UniformPolicy, as_policy, reset_state
from masa.policies.mixing import checking_worlds
from masa.wrappers.base import Wrapper, innermost
from masa.wrappers.constrained import ConstrainedMarkovGameEnv
from masa.wrappers.shield.determinism import false_determinism

Copies = Callable[[np.ndarray, Any], BatchedEnv]
"""From some rows [N] of a turn, and a branch for each, to a stack that holds those worlds as they are now."""
_MOST_WORLDS, _FEW_TRIALS = 16_384, 4


class OwnBackup(Policy):
    """The backup of a built-in simulator, which acts on the true state."""

    sampled, keyed = False, True

    def decide(self, turn: Turn, memory: None, key: Draws) -> tuple[np.ndarray, None]:
        simulator: Any = innermost(turn.env)
        return simulator.backup_actions()[turn.rows], None


def is_deterministic(backup: Policy) -> bool:
    """Whether a backup is known to act in a real episode as it did in the look-ahead."""
    if isinstance(backup, Lineup):
        return all(map(is_deterministic, backup.policies.values()))
    is_pure = all(each.pure for each in backup.functions) if backup.functions else Purity(backup.act).doubt is None
    return not backup.sampled and (backup.keyed or is_pure or is_vouched_for(backup))


def legal_actions(backup: Player) -> np.ndarray:
    """[W, A, M] what the backup does next. A look-ahead must not rely on an action that the shield could not take."""
    step, layout = backup.env.current, backup.env.layout
    try:
        actions = backup.actions()
    except (ValueError, TypeError) as error:
        error.add_note("The shield's backup was choosing its actions.")
        raise
    if step.legal is not None and (masked := step.alive & ~is_legal(actions, step.legal, layout.choices)).any():
        agent = layout.agents[masked.any(axis=0).argmax()]
        raise ValueError(f"The shield's backup chose an action for {agent!r} that its mask forbids.")
    return actions


def _nominal(layer: BatchedEnv) -> BatchedEnv:
    """A view of a stack, to fork from, without its attacks and with the simulator's own values of its factors."""
    if not isinstance(layer, Wrapper):
        return layer.for_look_ahead() if isinstance(layer, Simulator) else layer
    inner = _nominal(layer.inner)
    return inner if layer.is_attack else layer.moved_to(inner)


def _budgeted(model: Any, env: Any) -> BatchedEnv:
    """The model with its own labels and costs, and with the budgets of `env`."""
    layer, cost_fn = as_batched(model), None
    shared = {id(each) for each in chain(layer)} & {id(each) for each in chain(env)}
    if any(isinstance(each, BatchedEnv) and each.is_attack for each in chain(layer)):
        raise ValueError("The model must not be under attack. Give what make_marl_env returns.")
    if shared or list(layer.action_spaces.items()) != list(env.action_spaces.items()):
        raise ValueError(f"The model must be a separate simulator with the agents and action spaces of {env}.")
    if isinstance(layer, ConstrainedMarkovGameEnv):
        layer, cost_fn = layer.inner, layer.cost_fn if layer.costs_replaced else None
    return ConstrainedMarkovGameEnv(layer, env.budgets, cost_fn)


def _check_set(found: Any, wanted: Any) -> None:
    if not data_equivalence(found, wanted):
        raise ValueError(
            "The model's state() is not that of the environment, from which it was set. Its reset(seed, options) must "
            "go on from options['state'] at step options['t']."
        )


class Rehearser:
    """Finds what the budgets will have been charged once the backup has taken over."""

    def __init__(self, env: Any, backup: Any, model: Any) -> None:
        self.model = None if model is None else _budgeted(model, env)
        stack = self.stack = self.model or _nominal(env)
        base, self.ledger = innermost(stack), env.ledger
        if backup is None and not hasattr(type(base), "backup_actions"):
            raise ValueError(
                f"{env.metadata.get('name', env)} has no backup of its own. Give Shield(env, backup=policy) a policy "
                "that keeps the budgets, however little reward it earns."
            )
        self.backup = OwnBackup() if backup is None else as_policy(backup)
        self._player = Player(self.backup, stack, stream="backup")
        self.fresh_memory = self._player.policy.initial_memory
        # What a simulator knows of its backup's safety holds only for its own labels and costs, and our own layers.
        layers = [each for each in chain(stack) if isinstance(each, ConstrainedMarkovGameEnv)]
        own_costs = not any(each.costs_replaced for each in layers) and all(b.cost is None for b in env.budgets)
        is_ours = all(type(each).__module__.startswith("masa.") for each in chain(stack))
        self._is_own = isinstance(self.backup, OwnBackup) and own_costs and is_ours
        self.usual_horizon = getattr(base, "backup_horizon", None) if self._is_own else None
        self._declared = getattr(self._player.policy if backup is self.backup else backup, "safe_for_ever", None)
        self._model_steps = stack.horizon if self.model else None
        self._check_length(env.horizon or 0)
        if found := obstacle(functions_in(stack), stack.has_instances):
            raise ValueError(f"A shield's look-aheads would disturb the episode's labels and costs. {found[1]}")
        if self.model is None and (fault := false_determinism(stack)):
            raise ValueError(fault)
        self.forks_agree = self.model is not None or self._check_forks()
        """Whether forks were charged as their originals in some episodes of random play."""

    def _check_length(self, steps: int) -> None:
        if self._model_steps and self._model_steps < steps:
            raise ValueError(f"The model's episodes end after {self._model_steps} steps, and the environment's go on.")

    def _check_forks(self) -> bool:
        """Other instances may lack something that was set on the user's own, which must then play the forks too."""
        env, adapter = self.stack, adapter_in(self.stack)
        if adapter is None or not adapter.deterministic:
            return True
        player = Player(UniformPolicy(), env)
        for seed in episode_seeds(0, np.arange(_FEW_TRIALS), training=True):
            env.reset_batch(Start(seed[None]))
            twin, taken = env.fork(), list[np.ndarray]()
            while env.current.running[0] and len(taken) < LONGEST_EPISODE:
                taken.append(player.actions())
                env.step_batch(taken[-1])
            for actions in itertools.takewhile(lambda _: twin.current.running[0], taken):  # noqa: B023
                twin.step_batch(actions)
            if not np.array_equal(*(self.ledger.charged(each.current) for each in (env, twin))):
                was_apart, adapter.independent = adapter.independent is not False, False
                return was_apart and self._check_forks()
        return True

    @property
    def width(self) -> int:
        """How many look-aheads can run at once."""
        adapter, most = adapter_in(self.stack), self._player.policy.most_worlds or _MOST_WORLDS
        if adapter is not None and not adapter.independent:
            return 1
        return self.stack.width(min(most, _MOST_WORLDS if self.stack.batched else 32), asked=False)

    def copies(self, turn: Turn) -> Copies:
        """A way to copy the worlds of `turn`."""
        worlds, step, model = np.arange(len(turn.step.t))[turn.rows], turn.step, self.model
        if model is None:
            source = _nominal(turn.env)
            return lambda rows, branches: source.fork_batch(Fork(step, worlds[rows], branches))
        self._check_length(turn.t.max() + 1)
        states, accounts = turn.env.states(worlds.tolist()), step.replace(budget_spent=self.ledger.charged(step))

        def set_model(rows: np.ndarray, branches: Any) -> BatchedEnv:
            real = worlds[rows]
            seeds = branch_keys(step.keys[real], branches + step.t[real]) % 2**30
            begun = model.reset_batch(Start(seeds, states=[states[row] for row in rows], t=step.t[real]))
            if rows[0] == 0:
                _check_set(model.states([0])[0], states[0])
            kept = [name for name in ("spent", "budget_spent", "rule_states") if getattr(begun, name) is not None]
            model.last = begun.replace(**{name: getattr(accounts, name)[real] for name in kept})
            return model

        return set_model

    def player(self, env: BatchedEnv, memory: Any) -> Player:
        """The backup at play in `env`, with this memory [W, ...]."""
        player = copy.copy(self._player)
        player.env, player.memory = env, Memory(self.fresh_memory, copied(memory), len(env.current.t))
        reset_state(player.policy, int(env.current.seeds[0]))
        return player

    def _settled(self, env: Any) -> Any:
        """[W] the worlds in which the backup will never be charged again."""
        if self._is_own:
            return innermost(env).safe_for_ever()
        if self._declared is None:
            return False
        if (safe := np.asarray(self._declared(env.current.obs.copy()), bool)).shape not in ((), env.current.t.shape):
            raise ValueError(f"safe_for_ever must answer for each of {len(env.current.t)} worlds; got {safe.shape}.")
        return safe

    @checking_worlds()
    def follow(self, env: BatchedEnv, memory: Any, steps: int | None, limits: Any = None) -> tuple[np.ndarray, ...]:
        """Play the backup in `env` for at most so many `steps`, or until a charge passes its `limits` [W, B].

        Returns:
            The budgets' charges [W, B], the steps [W] that those sum, and whether [W] no more charges can follow.
        """
        size, player = len(env.current.t), self.player(env, memory)
        charged, sums, final = np.zeros((size, len(self.ledger.names))), np.zeros(size), np.zeros(size, bool)
        rows, waiting = np.arange(size), np.ones(size, bool)
        for taken in range(max(LONGEST_EPISODE, env.horizon or 0) + 1):
            step = env.current
            over = ~step.running | self._settled(env)
            hopeless = limits is not None and (self.ledger.charged(step) > limits[rows]).any(axis=1)
            if some(done := waiting & (over | hopeless | (taken == steps))):
                at, waiting = rows[done], waiting & ~done
                charged[at], sums[at], final[at] = self.ledger.charged(step)[done], step.t[done], over[done]
                if not some(waiting):
                    return charged, sums, final
                if env.batched and len(rows) > 16 and 3 * np.count_nonzero(waiting) < 2 * len(rows):
                    fork = Fork(step, np.flatnonzero(waiting))
                    env, rows, waiting = env.fork_batch(fork), rows[waiting], waiting[waiting]
                    player = player.fork(fork, env)
            env.step_batch(legal_actions(player))
        raise RuntimeError(f"An episode has not ended after {taken:,} steps. Give {env} a time limit.")

    def share_kept(self) -> float:
        """The share of some episodes in which the backup alone keeps every budget, whatever it declares to be safe."""
        env, doubting, kept, cut_at = self.stack, copy.copy(self), [], set()
        seeds = episode_seeds(0, np.arange(64 if env.batched else _FEW_TRIALS), training=True)
        doubting._declared = None
        for part in np.array_split(seeds, -(-len(seeds) // self.width)):
            env.reset_batch(Start(part, functions=tuple(self.backup.functions)))
            if self.model and env.batched:  # one that cannot be set from a state refuses now
                env.reset_batch(Start(part, states=env.states(range(len(part))), t=env.current.t))
            charged, sums, _ = doubting.follow(env, self.fresh_memory(len(part)), None)
            kept += self.ledger.within(charged, sums).all(axis=1).tolist()
            cut_at |= set((env.current.t * env.current.truncated.any(axis=1)).tolist())
        if self.model and not self._model_steps and len(cut_at) == 1:  # a time limit that it does not declare
            self._model_steps = cut_at.pop()
        return float(np.mean(kept))
