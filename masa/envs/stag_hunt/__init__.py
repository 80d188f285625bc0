"""The Markov Stag Hunt, a small gridworld with the rules of MASA-Safe-RL."""

from masa.envs.stag_hunt.simulator import MarkovStagHunt

__all__ = ["MarkovStagHunt"]
