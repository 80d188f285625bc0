"""The multi-agent particle scenarios of Lowe et al. (2017), with the dynamics and arguments of mpe2."""

from masa.envs.particles.adversary import SimpleAdversary
from masa.envs.particles.crypto import SimpleCrypto
from masa.envs.particles.guidance import SimpleReference, SimpleSpeakerListener
from masa.envs.particles.push import SimplePush
from masa.envs.particles.spread import SimpleSpread
from masa.envs.particles.tag import SimpleTag
from masa.envs.particles.world_comm import SimpleWorldComm

__all__ = [
    "SimpleAdversary",
    "SimpleCrypto",
    "SimplePush",
    "SimpleReference",
    "SimpleSpeakerListener",
    "SimpleSpread",
    "SimpleTag",
    "SimpleWorldComm",
]
