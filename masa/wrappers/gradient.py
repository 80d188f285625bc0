"""White-box attacks that move observations along the victim's gradient (PGD; Madry et al., 2018)."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from masa.adapters.foreign import as_batched
from masa.core.checks import count, flag, number
from masa.core.turn import Memory
from masa.policies.base import Player, as_policy
from masa.wrappers.attack import AttackTurn, NothingToAttackError, Steps
from masa.wrappers.observation_attack import ObservationAttack
from masa.wrappers.spec import SIZES, AttackSpec
from masa.wrappers.takeover import agents_of, can_learn, trained_for

if TYPE_CHECKING:
    from masa.policies.differentiable import DifferentiablePolicy

_FLAT_SHARE = 0.02


class _GradientAttack(ObservationAttack):
    leaving: bool
    """Whether the victim is pushed away from the goal action, or towards it."""
    fallback = False
    stream_name = "_GradientAttack"

    def __init__(
        self, env: Any, victim: Any, epsilon: float, iterations: int, scale: Any, clip: bool, agents: Any, steps: Steps
    ):
        epsilon = number("epsilon", epsilon, low=0)
        super().__init__(env, epsilon=epsilon, scale=scale, clip=clip, strength=epsilon, agents=agents, steps=steps)
        self.iterations = count("iterations", iterations, 1, 10_000)
        self._follows = victim is None
        self._searches = np.zeros((2, len(self.layout.agents)), np.int64)
        """[2, A] how often each agent had another action to be pushed to, and how often no gradient led there."""
        self.victim: DifferentiablePolicy | None = None
        if victim is not None:
            self._aim_at(as_policy(victim))

    def set_victim(self, policy: Any) -> None:
        super().set_victim(policy)
        self._searches = np.zeros_like(self._searches)
        if self._follows:
            self._aim_at(policy)

    def _doubts(self) -> Iterator[str]:
        yield from super()._doubts()
        tried, flat = self._searches
        if blind := [str(agent) for a, agent in enumerate(self.layout.agents) if flat[a] > _FLAT_SHARE * tried[a]]:
            yield (
                f"The gradients of {', '.join(blind)} were zero at more than {_FLAT_SHARE:.0%} of the steps, as they "
                f"are after rounding or a saturated softmax or tanh, so {type(self).__name__} was no stronger than "
                "noise there. It says nothing of their robustness."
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
            obs = self._search(self.victim, obs, goal, turn)
        if turn.memory is not None:
            # The shadow of a recurrent victim's memory moves on once a step, with what the victim is really shown.
            _, turn.memory = self.victim.scores(obs, turn.memory)
        return obs

    def _search(
        self, victim: "DifferentiablePolicy", obs: np.ndarray, goal: np.ndarray, turn: AttackTurn
    ) -> np.ndarray:
        from masa.wrappers.pgd import Descent  # here, so that listing the attacks does not wait for torch

        # The random start matters: on continuous actions the gradient at the true observation is zero.
        start = obs + (2 * turn.draws.uniform(*obs.shape[1:]) - 1) * turn.strength[:, None, None] * self.scale
        # The first stride towards a goal can cross the whole box, and later ones shrink.
        box = 2 * turn.strength[:, None]
        first = (self.iterations + 1) // 2 if self.fallback else self.iterations
        descent = Descent(self, victim, turn, goal, self.leaving)
        shown = descent.run(self.confine(start.astype(obs.dtype), turn), box, first)
        self._searches = self._searches + descent.flatness.sum(axis=1)  # a new array, since forks share the old one
        if first == self.iterations:
            return shown
        own = self._own_actions(obs, turn)
        unmoved = (self._own_actions(shown, turn) == own).all(axis=2) & (goal != own).any(axis=2)
        descent = Descent(self, victim, turn, np.where(unmoved[:, :, None], own, goal), unmoved)
        return descent.run(shown, box, self.iterations - first, np.where(unmoved, 0, first))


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
        scale: Any = None,
        clip: bool = True,
        agents: Any = None,
        steps: Steps = None,
    ) -> None:
        super().__init__(env, victim, epsilon, iterations, scale, clip, agents, steps)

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
        scale: Any = None,
        clip: bool = True,
        agents: Any = None,
        steps: Steps = None,
    ) -> None:
        layer = as_batched(env)
        self.adversary = as_policy(adversary)
        agents = agents_of(self.adversary, agents, layer.team, layer)
        super().__init__(layer, victim, epsilon, iterations, scale, clip, agents, steps)
        for_reward = trained_for(self.adversary).get("objective") == "reward"
        self.fallback = for_reward if fallback is None else flag("fallback", fallback)
        self.functions = self.adversary.functions
        self.player = Player(self.adversary, self.inner, self.attacked, self._stream_name)

    def width(self, wanted: int, *, asked: bool = True) -> int:
        return super().width(min(wanted, self.adversary.most_worlds or wanted), asked=asked)

    def _goal(self, obs: np.ndarray, turn: AttackTurn) -> np.ndarray:
        return self.layout.clipped(self.player.choose(turn))


def _fit_adaptive_action(fitting: Any, epsilon: float = 0.1, scale: Any = None, agents: Any = None) -> Any:
    # A coarser search while training costs the final attack little, and saves most of the time.
    for_reward = fitting.objective.name == "reward"
    coarse = {
        "epsilon": epsilon,
        "scale": scale,
        "agents": agents,
        "iterations": 1 + for_reward,
        "fallback": for_reward,
    }
    return fitting.train_adversary(lambda adversary: AdaptiveAction(fitting.env, fitting.victim, adversary, **coarse))


_by_epsilon = functools.partial(
    AttackSpec, strength="epsilon", strengths=SIZES, scale="observation", per_world=True, threat="observation"
)
SPECS: tuple[AttackSpec, ...] = (
    _by_epsilon("iterative_perturbation", "PGD away from the policy's own action (white-box)", IterativePerturbation),
    _by_epsilon(
        "adaptive_action",
        "PGD towards the action that an adversary picks (white-box)",
        AdaptiveAction,
        strengths=SIZES[:4],
        needs=[can_learn],
        fit=_fit_adaptive_action,
        fits="adversary",
    ),
)
