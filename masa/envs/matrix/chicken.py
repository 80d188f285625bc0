from typing import ClassVar

from masa.envs.matrix.game import Constant
from masa.envs.matrix.table import TableGame, symmetric


class ChickenMatrix(TableGame):
    """Two drivers swerve (0) or go straight (1). If both go straight they crash, which is unsafe.

    `T=3` pays for going straight alone and `S=1` for swerving alone. Both get `R=2` if they swerve, `P=0` in a crash.
    """

    game = "chicken_matrix"
    constants: ClassVar = {"T": Constant(3), "R": Constant(2), "S": Constant(1), "P": Constant(0)}
    payoffs = symmetric
    moves = (("Swerve", "Straight"), ("Swerve", "Straight"))
    unsafe_pair, unsafe_label, unsafe_info = (1, 1), "crash", "crash"
