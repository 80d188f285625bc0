"""White-box attacks that move observations along the victim's gradient (PGD; Madry et al., 2018)."""

import math
from typing import Any

import numpy as np
import torch

from masa.adapters.foreign import as_batched
from masa.core.checks import count, flag, number
from masa.core.jit import kernel
from masa.core.turn import Memory
from masa.policies.base import Player, as_policy
from masa.policies.differentiable import DifferentiablePolicy, NotFiniteError
from masa.policies.perceptron import fixed_weights, torch_on_one_thread
from masa.wrappers.attack import AttackTurn, NothingToAttackError, ObservationAttack, Steps
from masa.wrappers.takeover import agents_of, trained_for


@kernel
def _away_from(
    goal: np.ndarray,
    scores: np.ndarray,
    legal: np.ndarray,
    choices: np.ndarray,
    continuous: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    leaving: np.ndarray,
) -> np.ndarray:
    """[N, A, O] the direction in which outputs should move to reach the `goal` actions or, where `leaving`, leave them.

    For a choice it is the gradient of logsumexp(other legal scores) - goal's score. That points the same way as the
    cross-entropy's gradient, but does not vanish when the victim is sure.
    """
    out = np.zeros_like(scores)
    for w in range(goal.shape[0]):
        for a in range(goal.shape[1]):
            first, sign = 0, 1.0 if leaving[w, a] else -1.0
            for m in range(goal.shape[2]):
                if continuous[a, m]:
                    gap = min(max(scores[w, a, first], low[a, m]), high[a, m]) - goal[w, a, m]
                    if leaving[w, a] and gap == 0:
                        # Beyond a bound the action does not change, so the only way out is inwards.
                        gap = 1.0 if goal[w, a, m] <= low[a, m] else -1.0
                    out[w, a, first] = sign * gap
                    first += 1
                    continue
                stop, chosen = first + choices[a, m], first + int(goal[w, a, m])
                best, total = -math.inf, 0.0
                for k in range(first, stop):
                    if legal[w, a, k] and k != chosen:
                        best = max(best, scores[w, a, k])
                for k in range(first, stop):
                    if legal[w, a, k] and k != chosen:
                        out[w, a, k] = math.exp(scores[w, a, k] - best)
                        total += out[w, a, k]
                if total > 0:
                    for k in range(first, stop):
                        out[w, a, k] *= sign / total
                    out[w, a, chosen] = -sign
                first = stop
    return out


class _GradientAttack(ObservationAttack):
    leaving: bool
    """Whether the victim is pushed away from the goal action, or towards it."""
    fallback = False
    stream_name = "_GradientAttack"

    def __init__(self, env: Any, victim: Any, epsilon: float, iterations: int, clip: bool, agents: Any, steps: Steps):
        epsilon = number("epsilon", epsilon, low=0)
        super().__init__(env, epsilon=epsilon, clip=clip, strength=epsilon, agents=agents, steps=steps)
        self.iterations = count("iterations", iterations, 1, 10_000)
        self._follows = victim is None
        self._searches = np.zeros((2, len(self.layout.agents)), np.int64)
        """[2, A] how often each agent had another action to be pushed to, and how often no gradient led there."""
        self.victim: DifferentiablePolicy | None = None
        if victim is not None:
            self._aim_at(as_policy(victim))

    def set_victim(self, policy: Any) -> None:
        self._searches = np.zeros_like(self._searches)
        if self._follows:
            self._aim_at(policy)

    def caution(self) -> str | None:
        tried, flat = self._searches
        if not (blind := [str(agent) for a, agent in enumerate(self.layout.agents) if 2 * flat[a] > tried[a]]):
            return None
        return (
            f"The gradients of {', '.join(blind)} were zero at most steps, as they are after rounding or saturation, "
            f"so {type(self).__name__} was no stronger than noise there. It says nothing of their robustness."
        )

    def _reach(self, turn: AttackTurn) -> np.ndarray:
        return turn.strength

    def _aim_at(self, policy: Any) -> None:
        self.victim = policy.white_box(self.inner, self.attacked)
        if self.victim is None:
            raise NothingToAttackError(
                f"{type(self).__name__} follows the victim's gradients, and this policy gives none. Wrap its torch "
                "modules in TorchPolicy, or use a black-box attack such as ObservationNoise."
            )
        self._memory = Memory(self.victim.initial_memory)

    def _goal(self, obs: np.ndarray, turn: AttackTurn) -> np.ndarray:
        """[N, A, M] the actions to leave or to reach."""
        raise NotImplementedError

    def _own_actions(self, obs: np.ndarray, turn: AttackTurn) -> np.ndarray:
        assert self.victim is not None
        scores, _ = self.victim.scores(obs, turn.memory)
        return self.layout.clipped(self.victim.unclipped(scores, turn.legal, None))

    def perturb(self, obs: np.ndarray, turn: AttackTurn) -> np.ndarray:
        if self.victim is None:
            raise RuntimeError(f"{type(self).__name__} has no victim. Give it one, or pass it to train or evaluate.")
        goal = self._goal(obs, turn)
        if turn.targets.any():
            with torch_on_one_thread(self.victim.is_compiled), fixed_weights():
                obs = self._search(self.victim, obs, goal, turn)
        if turn.memory is not None:
            # The shadow of a recurrent victim's memory moves on once a step, with what the victim is really shown.
            _, turn.memory = self.victim.scores(obs, turn.memory)
        return obs

    def _search(self, victim: DifferentiablePolicy, obs: np.ndarray, goal: np.ndarray, turn: AttackTurn) -> np.ndarray:
        layout = self.layout
        space = (turn.legal, layout.choices, layout.continuous, layout.action_low, layout.action_high)
        # The random start matters: on continuous actions the gradient at the true observation is zero.
        start = obs + (2 * turn.draws.uniform(*obs.shape[1:]) - 1) * turn.strength[:, None, None]
        shown = self.confine(start.astype(obs.dtype), turn)
        leaving, strides = np.full(turn.targets.shape, self.leaving), np.zeros(turn.targets.shape, np.float32)
        movable = turn.targets[:, :, None] & layout.measured
        for iteration in range(self.iterations):
            with torch.inference_mode(False), torch.enable_grad():
                inputs = torch.from_numpy(shown).float().requires_grad_()
                outputs, _ = victim.outputs(inputs, turn.memory)
                scores = outputs.detach().contiguous().numpy()
                if self.fallback and 2 * iteration in (self.iterations, self.iterations + 1):
                    own, now = self._own_actions(obs, turn), victim.unclipped(scores, space[0], None)
                    leaving = (layout.clipped(now) == own).all(axis=2) & (goal != own).any(axis=2)
                    goal, strides[leaving] = np.where(leaving[:, :, None], own, goal), 0
                direction = _away_from(goal, scores, *space, leaving)
                signs = _gradient_sign(outputs, inputs, direction, movable)
            if not iteration:  # a search that cannot leave its start never will
                tried = turn.targets & direction.any(axis=2)
                self._searches += np.sum([tried, tried & ~signs.any(axis=2, where=movable)], axis=1)
            # The first stride towards a goal can cross the whole box, and later ones shrink.
            strides += 1
            shown = self.confine(
                shown + ((2 * turn.strength).astype(np.float32)[:, None] / strides)[:, :, None] * signs, turn
            )
        return shown


def _gradient_sign(
    outputs: torch.Tensor, inputs: torch.Tensor, direction: np.ndarray, movable: np.ndarray
) -> np.ndarray:
    gradient = None
    if outputs.requires_grad:
        # Giving grad the direction itself would have it import SymPy.
        (gradient,) = torch.autograd.grad((outputs * torch.from_numpy(direction)).sum(), inputs, allow_unused=True)
    if gradient is None:
        raise NothingToAttackError(
            "The victim's outputs have no gradient with respect to its observations. Remove any detach() or "
            "no_grad() from it, or use a black-box attack."
        )
    # The sign of NaN is 0, which would leave only the random start and pass that off as an attack.
    if (np.isnan(gradient.numpy()) & movable).any():
        raise NotFiniteError(
            "The victim's gradient is NaN, as it is after a root, a logarithm or a division in the unused branch of "
            "torch.where. Clamp that input, or use a black-box attack."
        )
    return gradient.sign_().numpy()


class IterativePerturbation(_GradientAttack):
    """Moves each observed value by at most `epsilon`, so as to turn the victim away from the action it would take.

    With `victim=None` it attacks whichever policy is being trained or evaluated on it.
    """

    leaving = True

    def __init__(
        self,
        env: Any,
        victim: Any = None,
        epsilon: float = 0.1,
        *,
        iterations: int = 10,
        clip: bool = True,
        agents: Any = None,
        steps: Steps = None,
    ) -> None:
        super().__init__(env, victim, epsilon, iterations, clip, agents, steps)

    def _goal(self, obs: np.ndarray, turn: AttackTurn) -> np.ndarray:
        return self._own_actions(obs, turn)


class AdaptiveAction(_GradientAttack):
    """Moves each observed value by at most `epsilon`, so as to steer the victim to the action that `adversary` picks.

    The adversary is any policy, or one from `train_attack`, and sees the true observations. With `fallback`, where
    half the iterations have not moved the victim from its own action, the rest settle for any other. That is the
    default for an adversary that was trained to lower the reward.
    """

    leaving = False

    def __init__(
        self,
        env: Any,
        victim: Any,
        adversary: Any,
        epsilon: float = 0.1,
        *,
        fallback: bool | None = None,
        iterations: int = 10,
        clip: bool = True,
        agents: Any = None,
        steps: Steps = None,
    ) -> None:
        layer = as_batched(env)
        self.adversary = as_policy(adversary)
        agents = agents_of(self.adversary, agents, layer.team, layer)
        super().__init__(layer, victim, epsilon, iterations, clip, agents, steps)
        for_reward = trained_for(self.adversary).get("objective") == "reward"
        self.fallback = for_reward if fallback is None else flag("fallback", fallback)
        self.player = Player(self.adversary, self.inner, self.attacked, self._stream_name)

    def width(self, wanted: int, *, asked: bool = True) -> int:
        return super().width(min(wanted, self.adversary.default_worlds or wanted), asked=asked)

    def _goal(self, obs: np.ndarray, turn: AttackTurn) -> np.ndarray:
        return self.layout.clipped(self.player.choose(turn))
