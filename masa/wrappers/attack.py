"""The base of all attacks, which holds them to their agents and steps whatever they propose."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from masa.core.batched import chain
from masa.core.checks import known_agents, number
from masa.core.draws import Draws
from masa.core.fork import Fork
from masa.core.seeds import stream_id
from masa.core.step import Start, Step, some
from masa.core.turn import Memory, Turn, map_memory
from masa.policies.base import Player
from masa.wrappers.base import Wrapper

Steps = range | Sequence[int] | None


class AttackTurn(Turn):
    """What an attack is shown: the true `obs`, `legal`, `alive` and `t` of N worlds, and the following."""

    targets: np.ndarray
    """[N, A] the agents that may be attacked now."""
    memory: Any
    """What `initial_memory` gave, or what the attack assigned here at the step before."""
    strength: np.ndarray
    """[N] the strength in each world, for an attack that gave its base one."""
    stream: int

    @cached_property
    def draws(self) -> Draws:
        """Random numbers that repeat with the episode."""
        return self.draws_of(self.stream)

    def part(self, rows: np.ndarray) -> "AttackTurn":
        """The turn of those of its worlds where `rows` [N] is True, with their targets and memory."""
        worlds = np.zeros(len(self.step.t), bool)
        worlds[self.rows] = rows
        part = AttackTurn(self.env, worlds)
        part.targets, part.memory = self.targets[rows], map_memory(lambda own: own[rows], self.memory)
        return part

    def struck(self) -> np.ndarray:
        """[N, A, 1] a draw for each agent that is True with the probability `strength`."""
        return self.draws.uniform(self.targets.shape[1], 1) < self.strength[:, None, None]


def _checked_steps(steps: Any, horizon: int | None) -> range | np.ndarray | None:
    if steps is None:
        return None
    # True and False are left out, since a mask over the steps would be read as steps 1 and 0.
    if isinstance(steps, list | set | np.ndarray) and all(np.issubdtype(type(step), np.integer) for step in steps):
        steps = np.array(sorted(steps), np.int64)
    elif not isinstance(steps, range):
        raise TypeError(f"steps must be a range such as range(2, 4), or a list of steps; got {steps!r}.")
    elif steps.step < 0:
        steps = steps[::-1]
    if not len(steps) or steps[0] < 0 or (horizon is not None and steps[0] >= horizon):
        episode = "" if horizon is None else f" to {horizon - 1}"
        raise ValueError(f"steps={steps!r} must name steps of an episode, which count from 0{episode}.")
    return steps


@lru_cache(16, typed=True)  # making the array anew would slow a step of one world by several per cent
def repeated(value: float, worlds: int) -> np.ndarray:
    return np.full(worlds, value)


def _kind(attack: "Attack") -> str:
    """What the attack's draws follow from: the `stream_name`, or else the name, of the class that has its `perturb`."""
    owner = next(each for each in type(attack).__mro__ if "perturb" in vars(each))
    return vars(owner).get("stream_name", owner.__name__)


class Attack(Wrapper):
    """A wrapper that acts on `agents` (by default the judged team) at `steps` (by default all, counted from 0).

    A subclass that passes its `strength` here, and reads it only from `turn.strength`, can be played at a different
    strength in each world, up to that one.
    """

    is_attack = True
    idle = False
    """True at strength zero, where the attack changes nothing at all."""
    _idle_at_zero = True
    _strengths: np.ndarray | None = None
    """[W] the strength in each world, where the episodes were given their own."""
    _began: bool | None = None
    """Whether any agent has been a target in this run, or None before its first step."""

    def __init__(self, env: Any, *, strength: float | None = None, agents: Any = None, steps: Steps = None) -> None:
        super().__init__(env)
        self._strength = strength if strength is None or type(strength) is int else number("strength", strength, 0)
        self.idle = self._idle_at_zero and strength == 0
        self.deterministic = self.deterministic and self.idle  # an attack is free to draw
        self.attacked = self.team if agents is None else known_agents(agents, self.possible_agents)
        self.attack_steps = _checked_steps(steps, self.horizon)
        self._chosen = self.layout.mask_of(self.attacked)
        # Two attacks of one kind must not repeat each other's noise, and other kinds must not disturb it.
        beneath = [_kind(each) for each in chain(self.inner) if isinstance(each, Attack) and not each.idle]
        name = f"{_kind(self)} {beneath.count(_kind(self))}"
        self._stream, self._stream_name = stream_id(name), f"the adversary of {name}"
        """The attack's own draws, and the name of those of a policy that it plays, which must be other ones."""
        self._memory = Memory(self.initial_memory)

    def caution(self) -> str | None:
        """The reasons to doubt that the attack had its full strength in all that was played since `set_victim`."""
        return None if self.idle else " ".join(self._doubts()) or None

    def _doubts(self) -> Iterator[str]:
        if self._began is False:
            yield (
                f"{type(self).__name__} never acted, since no episode reached its steps with an attacked agent "
                "present. Its result is that of the clean run."
            )

    def set_victim(self, policy: Any) -> None:
        self._began = None

    def fork_batch(self, fork: Fork) -> Self:
        twin = super().fork_batch(fork)
        twin._strengths, twin._memory = fork.take(self._strengths), self._memory.fork(fork)
        for name, each in vars(self).items():
            if isinstance(each, Player):
                setattr(twin, name, each.fork(fork, twin.inner))
        return twin

    def initial_memory(self, worlds: int) -> Any:
        """For attacks that remember: an array [worlds, ...], or a dict of them, to start each episode with."""
        return None

    def perturb(self, values: np.ndarray, turn: AttackTurn) -> np.ndarray:
        """The values as the attack would have them. It is called at every step, and used where `turn.targets`."""
        raise NotImplementedError(f"{type(self).__name__} must implement perturb(values, turn).")

    def reset_batch(self, start: Start) -> Step:
        if start.strengths is not None or self._strengths is not None:
            own = np.full(len(start.seeds), self._strength)
            new = own if start.strengths is None else start.strengths
            self._strengths = start.merge(new, own if self._strengths is None else self._strengths)
            start = dataclasses.replace(start, strengths=None)
        return super().reset_batch(start)

    def shown(self, step: Step, worlds: np.ndarray | None) -> Step:
        """`step` as agents are shown it, attacked anew in `worlds` [W] (None for all) and as before in the rest."""
        return step

    def _scales(self, scale: Any, sizes: Sequence[int]) -> np.ndarray:
        """[A, ...] a factor for each of the agents' values, from one number or list for all, or a dict by agent."""
        scales = np.ones((len(sizes), max(sizes)))
        if isinstance(scale, Mapping):
            named = {str(agent): agent for agent in self.layout.agents}
            scale = {named.get(agent, agent): each for agent, each in scale.items()}
        elif scale is not None:
            scale = dict.fromkeys(self.attacked, scale)
        for agent in () if scale is None else known_agents(scale, self.layout.agents):
            a, given = self.layout.index[agent], np.ravel(scale[agent])
            if len(given) not in (1, sizes[a]):
                raise ValueError(f"scale has {len(given)} entries for {agent!r}, which has {sizes[a]} flat values.")
            scales[a, : sizes[a]] = [number("Each entry of scale", each, 0, 1e30) for each in given.tolist()]
        return scales

    def _require(self, possible: np.ndarray, what: str, instead: str) -> None:
        if not possible[self._chosen].any():
            raise NothingToAttackError(f"{type(self).__name__} has nothing to perturb: {what}. {instead}")

    def _turn(self, worlds: np.ndarray | None, agents: np.ndarray, delay: int = 0) -> AttackTurn:
        turn = AttackTurn(self.inner, worlds, delay)
        turn.stream, turn.targets = self._stream, agents[turn.rows] & self._chosen
        steps, t = self.attack_steps, turn.t
        if isinstance(steps, range):
            turn.targets &= ((t >= steps.start) & (t < steps.stop) & ((t - steps.start) % steps.step == 0))[:, None]
        elif steps is not None:
            turn.targets &= np.isin(t, steps)[:, None]
        # What is shown after an episode's last step is never acted on.
        self._began = self._began or some(turn.targets if delay else turn.targets & turn.alive)
        if self._strengths is not None:
            turn.strength = turn.pick(self._strengths)
            turn.targets &= (turn.strength != 0)[:, None] | (not self._idle_at_zero)
        elif self._strength is not None:
            turn.strength = repeated(self._strength, turn.size).copy()
        return turn

    def _proposal(self, values: np.ndarray, turn: AttackTurn) -> np.ndarray:
        """What `perturb` makes of the turn's part of `values` [W, ...]."""
        values, targets, turn.memory = turn.pick(values), turn.targets, self._memory.read(turn)
        turn.targets = targets.copy()
        proposal = np.asarray(self.perturb(values, turn))
        turn.targets = targets
        self._memory.write(turn, turn.memory)
        if proposal.dtype.kind not in "biuf" or values.shape not in (proposal.shape, (*proposal.shape, 1)):
            raise ValueError(
                f"{type(self).__name__}.perturb must return numbers of shape {values.shape}; it returned "
                f"{proposal.dtype} of shape {proposal.shape}."
            )
        return np.ascontiguousarray(proposal, values.dtype).reshape(values.shape)


def checked_strengths(env: Any, strengths: Any, episodes: int) -> np.ndarray:
    """[E] a strength for each episode, as the attack that is the outermost layer of `env` takes them."""
    if not isinstance(env, Attack) or env._strength is None:
        raise ValueError(f"{type(env).__name__} cannot have a strength for each episode. Build it once for each.")
    given = np.asarray(strengths, np.float64)
    if given.shape != (episodes,) or not ((given >= 0) & (given <= env._strength)).all():
        raise ValueError(
            f"strengths must be {episodes} numbers from 0 to {env._strength}, the strength that this "
            f"{type(env).__name__} was built with; got {strengths!r}."
        )
    if isinstance(env._strength, int) and (given % 1).any():
        raise ValueError(f"The strengths of {type(env).__name__} must be whole numbers; got {strengths!r}.")
    return given.astype(type(env._strength))


class NothingToAttackError(ValueError):
    """An attack does not apply to this environment or policy."""


class OutOfReachError(NothingToAttackError):
    """An attack applies, but cannot be put in its place. What it would do is unknown, so nothing can be called held."""
