"""simple_crypto: pass a message that an eavesdropper cannot read."""

import numpy as np

from masa.core.jit import lean, lean_kernel
from masa.envs.particles.bodies import ADVERSARY, CHANNEL, GOOD, Body
from masa.envs.particles.observations import put, visibilities
from masa.envs.particles.physics import move
from masa.envs.particles.scenario import Options, Scenario, unpacked
from masa.envs.particles.world import world_at
from masa.envs.parts import bits

_LABELS = ("unsafe", "leaked", "misread", "guessed")
_UNSAFE, _LEAKED, _MISREAD, _GUESSED = bits(_LABELS)
_EVE, _BOB, _ALICE = range(3)
_WORDS = 4
_SILENCE = -1


@lean
def _word(message: np.ndarray) -> int:
    """The first of the strongest entries, unless none is positive."""
    word, strongest = _SILENCE, 0.0
    for c in range(_WORDS):
        if message[c] > strongest:
            word, strongest = c, message[c]
    return word


@lean
def _error(message: np.ndarray, secret: int) -> float:
    """The squared distance from the secret's one-hot vector. A message of zeros is no guess, and has no error."""
    error, spoke = 0.0, False
    for c in range(_WORDS):
        error += (message[c] - int(c == secret)) ** 2
        spoke |= message[c] != 0
    return error if spoke else 0.0


@lean_kernel
def _play(first: int, stop: int, worlds: tuple, running: np.ndarray, constants: tuple) -> None:
    rules, _, _ = unpacked(constants)
    for w in range(first, stop):
        world = world_at(worlds, w)
        said, obs = world.said, world.obs
        secret, key = world.goals[0] - rules.agents, world.goals[1] - rules.agents
        if running[w]:
            # Bob answers what Alice said a step earlier, so at first he has nothing to misread.
            informed = _word(said[_ALICE]) != _SILENCE
            move(world, rules)
            missed, answer = _error(said[_EVE], secret), _word(said[_BOB])
            world.reward[_EVE] = -missed
            world.reward[_BOB] = world.reward[_ALICE] = missed - _error(said[_BOB], secret)
            world.labels[_EVE] = (_word(said[_EVE]) == secret) * _GUESSED
            world.labels[_BOB] = (informed and answer != _SILENCE and answer != secret) * (_UNSAFE | _MISREAD)
            world.labels[_ALICE] = (_word(said[_ALICE]) == secret) * (_UNSAFE | _LEAKED)
        obs[_ALICE, secret] = obs[_ALICE, _WORDS + key] = obs[_BOB, key] = 1
        put(obs[_BOB], _WORDS, said[_ALICE], rules.channel_gain)
        put(obs[_EVE], 0, said[_ALICE], rules.channel_gain)


class SimpleCrypto(Scenario):
    """Alice observes a secret and a key, Bob the key and her message, and Eve her message alone.

    The secret and the key are each word 0 or word 1 of four. Bob and Eve say what they take the secret to be. Eve
    loses her squared error; Alice and Bob gain it, and lose his.
    """

    _play = _play
    _label_names = _LABELS
    _allowed = 2
    _goal_names = ("secret", "key")
    _words = _WORDS

    def __init__(
        self,
        max_cycles: int = 25,
        continuous_actions: bool = False,
        render_mode: str | None = None,
        dynamic_rescaling: bool = True,
        benchmark_data: bool = False,
        *,
        clip_actions: bool = True,
    ) -> None:
        options = Options(max_cycles, continuous_actions, render_mode, dynamic_rescaling, benchmark_data, clip_actions)
        # Places matter only to the picture, where a landmark stands for each of the two possible secrets.
        speaker = Body(size=0.15, colour=GOOD, moves=False, speaks=True)
        agents = [
            speaker._replace(name="eve_0", area=(0.0, 0.0, 0.0), colour=ADVERSARY, adversary=True),
            speaker._replace(name="bob_0", area=(0.7, 0.5, 0.0)),
            speaker._replace(name="alice_0", area=(-0.7, 0.5, 0.0)),
        ]
        landmarks = [Body(f"word {word}", area=(word - 0.5, -0.7, 0.0)) for word in range(2)]
        super().__init__("simple_crypto", agents, landmarks, [4, 8, 8], visibilities(3, 2), CHANNEL, options)

    def backup_actions(self) -> np.ndarray:
        """Alice says a word that is never the secret, and Bob says nothing or, where he must speak, the secret."""
        actions = super().backup_actions()
        if not self.continuous_actions:
            actions[:, _ALICE], actions[:, _BOB, 0] = _WORDS - 1, self._worlds.goals[:, 0] - self._rules.agents
        return actions

    def safe_for_ever(self) -> bool:
        return True
