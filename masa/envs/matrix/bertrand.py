from typing import ClassVar

from masa.envs.matrix.game import Constant
from masa.envs.matrix.table import TableGame, symmetric


class BertrandMatrix(TableGame):
    """Two sellers price high (0) or low (1). If both price low there is a price war, which is unsafe.

    `T=8` pays for undercutting and `S=0` for being undercut. Both get `R=5` if they collude, and `P=0` in a war.
    """

    game = "bertrand_matrix"
    constants: ClassVar = {"T": Constant(8), "R": Constant(5), "S": Constant(0), "P": Constant(0)}
    payoffs = symmetric
    moves = (("High", "Low"), ("High", "Low"))
    unsafe_pair, unsafe_label, unsafe_info = (1, 1), "price_war", "war"
    more_labels: ClassVar = {(0, 0): {"collusion"}}
