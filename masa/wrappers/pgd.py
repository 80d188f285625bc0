"""Projected gradient descent on a victim's observations (Madry et al., 2018). It is apart because it needs torch."""

from typing import Any, cast

import numpy as np
import torch

from masa.policies.actor import Actor
from masa.policies.differentiable import DifferentiablePolicy, NotFiniteError, without_autocast
from masa.policies.mlp_kernels import BLOCK
from masa.policies.networks import torch_on_one_thread
from masa.policies.perceptron import PARTS, Perceptron, aligned, fixed_weights
from masa.policies.trained import TrainedPolicy
from masa.wrappers import pgd_kernels
from masa.wrappers.attack import AttackTurn, NothingToAttackError
from masa.wrappers.observation_attack import ObservationAttack
from masa.wrappers.pgd_kernels import FLAT, NOT_FINITE, TRIED


class Descent:
    """Moves what `victim` is shown towards its `goal` actions [N, A, M] or, where `leaving` [N, A], away from them."""

    def __init__(
        self, attack: ObservationAttack, victim: DifferentiablePolicy, turn: AttackTurn, goal: Any, leaving: Any
    ) -> None:
        self._attack, self._victim, self._turn, layout = attack, victim, turn, victim.layout
        own = goal, np.full(turn.targets.shape, leaving), turn.legal
        self._aim = (*own, layout.choices, layout.continuous, layout.action_low, layout.action_high)
        self._notes = np.zeros((3, *turn.targets.shape), bool)

    @property
    def flatness(self) -> np.ndarray:
        """[2, N, A] where the first point had another action to be pushed to, and where no gradient led there."""
        return self._notes[[TRIED, FLAT]]

    def run(self, obs: np.ndarray, box: np.ndarray, iterations: int = 1, taken: Any = 0) -> np.ndarray:
        """Step from `obs` [N, A, D]. An agent's k-th step is its `box` [N, A] over k, after any that it has `taken`."""
        victim, targets = self._victim, self._turn.targets
        box, taken = (box * targets).astype(np.float32), np.full(targets.shape, taken, np.float32)
        if isinstance(victim, TrainedPolicy) and victim.is_all_kernels and obs.dtype == np.float32:
            obs, bounds = obs.copy(), self._attack.bounds(self._turn)
            for actor, agents in victim.playing:
                self._in_kernels(actor, np.arange(obs.shape[1])[agents], obs, (box, taken, iterations), bounds)
        else:
            with torch_on_one_thread(victim.is_compiled), fixed_weights(), without_autocast():
                for k in range(iterations):
                    before, step = obs, (box / (taken + k + 1))[:, :, None] * self._downhill(obs, box > 0, k == 0)
                    if np.array_equal(obs := self._attack.confine(obs + step, self._turn), before):
                        break
        # The sign of NaN is 0, which would leave only the random start and pass that off as an attack.
        if self._notes[NOT_FINITE].any():
            raise NotFiniteError(
                "The victim's gradient is NaN, as it is after a root, a logarithm or a division in the unused branch "
                "of torch.where. Clamp that input, or use a black-box attack."
            )
        return obs

    def _in_kernels(self, actor: Actor, agents: np.ndarray, obs: np.ndarray, schedule: tuple, bounds: tuple) -> None:
        net, rows = cast(Perceptron, actor.network).stack, len(obs) * len(agents)
        units = actor.options, actor.centre.numpy(), actor.reach.numpy(), actor.bounded.numpy() & actor.group.squashed
        own = net.form, net.packed(net.parameters, False), net.packed(net.parameters, True), agents, units
        parts = min(rows // (4 * BLOCK * net.groups) + 1, PARTS)
        blocks, slots = aligned(2, net.groups * parts, net.block), np.empty((net.groups * parts, BLOCK, 3), np.int64)
        room = *blocks, aligned(net.block, zeros=True), slots
        work = 2 * rows * min(schedule[2], 4)
        net.run(pgd_kernels.descend, work, parts, own, obs, schedule, self._aim, bounds, room, self._notes)

    def _downhill(self, obs: np.ndarray, moving: np.ndarray, is_first: bool) -> np.ndarray:
        """[N, A, D] the sign of the change in each observed value that lowers the loss, times the value's scale."""
        with torch.inference_mode(False), torch.enable_grad():
            inputs, gradient = torch.from_numpy(obs).float().requires_grad_(), None
            outputs, _ = self._victim.outputs(inputs, self._turn.memory)
            scores = outputs.detach().contiguous().numpy()
            pgd_kernels.directions(direction := np.zeros_like(scores), scores, self._aim)
            if outputs.requires_grad:
                # Giving grad the direction itself would have it import SymPy.
                (gradient,) = torch.autograd.grad(
                    (outputs * torch.from_numpy(direction)).sum(), inputs, allow_unused=True
                )
        if gradient is None:
            raise NothingToAttackError(
                "The victim's outputs have no gradient with respect to its observations. Remove any detach() or "
                "no_grad() from it, or use a black-box attack."
            )
        true, low, high, _, scale = self._attack.bounds(self._turn)
        movable = moving[:, :, None] & (low < high) & np.isfinite(true)
        self._notes[NOT_FINITE] |= np.isnan(gradient.numpy()).any(axis=2, where=movable)
        signs = gradient.sign_().numpy()
        if is_first:  # a search that cannot leave its start never will
            tried = self._notes[TRIED] = moving & direction.any(axis=2)
            self._notes[FLAT] = tried & ~signs.any(axis=2, where=movable)
        signs *= scale.astype(np.float32)
        return signs
