"""Playing the backup ahead, on forks of the environment or in a model of it."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from masa.adapters.foreign import adapter_in, as_batched
from masa.core.batched import BatchedEnv, chain
from masa.core.draws import Draws
from masa.core.fork import Fork
from masa.core.purity import Purity, is_vouched_for
from masa.core.seeds import branch_keys, episode_seeds
from masa.core.simulator import Simulator
from masa.core.step import LONGEST_EPISODE, Start, some
from masa.core.turn import Memory, Turn
from masa.policies.base import Lineup, Player, Policy, as_policy
from masa.wrappers.base import Wrapper, innermost
from masa.wrappers.constrained import ConstrainedMarkovGameEnv

Copies = Callable[[np.ndarray, Any], BatchedEnv]
"""From some rows [N] of a turn, and a branch for each, to a stack that holds those worlds as they are now."""
_MOST_WORLDS = 16_384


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


def _nominal(layer: BatchedEnv) -> BatchedEnv:
    """A view of a stack, to fork from, without its attacks and with the simulator's own values of its factors."""
    if not isinstance(layer, Wrapper):
        return layer.for_look_ahead() if isinstance(layer, Simulator) else layer
    inner = _nominal(layer.inner)
    return inner if layer.is_attack else layer.moved_to(inner)


def _budgeted(model: Any, env: Any) -> BatchedEnv:
    """The model with its own labels and costs, and with the budgets of `env`."""
    layer, cost_fn = as_batched(model), None
    if any(isinstance(each, BatchedEnv) and each.is_attack for each in chain(layer)):
        raise ValueError("The model must not be under attack. Give what make_marl_env returns.")
    if innermost(layer) is innermost(env) or list(layer.action_spaces.items()) != list(env.action_spaces.items()):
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
        # What a simulator knows of its backup's safety holds only for its own labels and costs.
        layers = [each for each in chain(stack) if isinstance(each, ConstrainedMarkovGameEnv)]
        own_costs = not any(each.costs_replaced for each in layers) and all(b.cost is None for b in env.budgets)
        self._is_own = isinstance(self.backup, OwnBackup) and own_costs
        self.usual_horizon = getattr(base, "backup_horizon", None) if self._is_own else None
        self._declared = getattr(self._player.policy if backup is self.backup else backup, "safe_for_ever", None)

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
        player.env, player.memory = env, Memory(self.fresh_memory, memory, len(env.current.t))
        for function in self.backup.functions:
            function.reset(int(env.current.seeds[0]))
        return player

    def _settled(self, env: Any) -> Any:
        """[W] the worlds in which the backup will never be charged again."""
        if self._is_own:
            return innermost(env).safe_for_ever()
        return self._declared is not None and np.asarray(self._declared(env.current.obs.copy()), bool)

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
            env.step_batch(player.actions())
        raise RuntimeError(f"An episode has not ended after {taken:,} steps. Give {env} a time limit.")

    def share_kept(self) -> float:
        """The share of some episodes in which the backup alone keeps every budget."""
        env, kept = self.stack, []
        seeds = episode_seeds(0, np.arange(64 if env.batched else 4), training=True)
        for part in np.array_split(seeds, -(-len(seeds) // self.width)):
            env.reset_batch(Start(part, functions=tuple(self.backup.functions)))
            charged, sums, _ = self.follow(env, self.fresh_memory(len(part)), None)
            kept += self.ledger.within(charged, sums).all(axis=1).tolist()
        return float(np.mean(kept))
