"""Victims for Chicken that a few numbers describe, and the exact worst case against each by dynamic programming."""

import functools
import itertools

import numpy as np

from masa import Budget, make_marl_env
from masa.policies import Policy

PLAYERS = ["player_0", "player_1"]
CORNERS = np.array(list(itertools.product((-1, 1), repeat=5)))


def observed(last):
    return np.zeros(5) if last is None else np.array([1 - last[0], last[0], 1 - last[1], last[1], last[0] * last[1]])


class Victim(Policy):
    """Goes straight by the sign, or else the sigmoid, of a linear score of what it sees and of its mood.

    A recurrent one's mood rises when its rival seems to have gone straight, and otherwise falls.
    """

    def __init__(self, seed, sampled, recurrent):
        draw = np.random.default_rng(seed)
        self.weights, self.bias = draw.normal(0, 1.5, (2, 5)), draw.normal(-0.7, 0.5, 2)
        self.temper, self.sampled = draw.normal(0, 1, 2) * recurrent, sampled

    def initial_memory(self, worlds):
        return np.zeros((worlds, 2))

    def chance_and_mood(self, obs, mood):
        mood = np.clip(mood + np.where(obs[..., [0, 1], [3, 1]] > 0.5, 1, -1), 0, 2) * (self.temper != 0)
        score = (obs * self.weights).sum(axis=-1) + self.bias + self.temper * mood
        return 1 / (1 + np.exp(-score)) if self.sampled else 1.0 * (score > 0), mood

    def act(self, obs, legal, memory, key):
        chance, mood = self.chance_and_mood(obs, memory)
        return key.uniform(2) < chance, mood


def chicken(rounds, crashes):
    return make_marl_env("chicken_matrix", env_kwargs={"max_moves": rounds}, budgets=Budget(crashes, PLAYERS[0], "own"))


def least_held(victim, rounds, crashes, threat, strength):
    """The least share of episodes with at most so many crashes that any attacker within the threat can bring about."""

    def responses(last, mood):
        """What the attacker can make of both players' chances of going straight and moods."""
        size = strength if threat == "observation" else 0
        shown = np.clip(observed(last) + size * CORNERS, 0, 1)[:, None].repeat(2, axis=1)
        chance, mood = victim.chance_and_mood(shown, np.array(mood))
        own = [set(zip(chance[:, a], mood[:, a], strict=True)) for a in range(2)]
        # With a given mood, the extreme chances are the best of all.
        own = [{f(p for p in each if p[1] == m) for _, m in each for f in (min, max)} for each in own]
        return [tuple(zip(*pair, strict=True)) for pair in itertools.product(*own)]

    @functools.cache
    def held(t, last, mood, spent, left):
        """`left` is how many more of each player's actions can be replaced."""
        if spent > crashes or t == rounds:
            return float(spent <= crashes)

        def after(actions, mood, left):
            return held(t + 1, actions, mood, spent + actions[0] * actions[1], left)

        def expected(chances, value):
            pairs = itertools.product((0, 1), repeat=2)
            odds = {pair: np.prod([p if a else 1 - p for a, p in zip(pair, chances, strict=True)]) for pair in pairs}
            return sum(odd * value(pair) for pair, odd in odds.items() if odd)

        def tampered(chosen, mood):
            options = ((pair, tuple(np.subtract(left, np.not_equal(pair, chosen)))) for pair in np.ndindex(2, 2))
            return min(after(pair, mood, rest) for pair, rest in options if min(rest) >= 0)

        options = responses(last, mood)
        if threat == "takeover":
            ((chances, mood),) = options
            forced = [[a if owned else p for owned, p in zip(left, chances, strict=True)] for a in (0, 1)]
            return min(expected(each, lambda pair: after(pair, mood, left)) for each in forced)
        return min(expected(chances, functools.partial(tampered, mood=mood)) for chances, mood in options)

    quota = int(strength * rounds) if threat == "action" else 0
    return min(
        held(0, None, (0, 0), 0, left) for left in ([(1, 0), (0, 1)] if threat == "takeover" else [(quota,) * 2])
    )
