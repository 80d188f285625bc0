"""Two dexterous hands pass an egg, after Bi-DexHands. They run on MuJoCo, so scores are not Isaac Gym's."""

from masa.envs.hands.tasks import HandsCatchUnderarm, HandsOver

__all__ = ["HandsCatchUnderarm", "HandsOver"]
