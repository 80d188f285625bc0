from typing import Any, ClassVar

from masa.envs.matrix.game import Constant
from masa.envs.matrix.table import TableGame


class InspectionMatrix(TableGame):
    """Player 0 trusts (0) or inspects (1), and player 1 complies (0) or violates (1). An unseen violation is unsafe.

    An unseen violation gains `b=5` and does the inspector the harm `h=4`. An inspection costs `c=2`. One that finds
    a violation is worth `v=3`, and brings the fine `f=10`.
    """

    game = "inspection_matrix"
    constants: ClassVar = {"b": Constant(5), "f": Constant(10), "c": Constant(2), "h": Constant(4), "v": Constant(3)}
    roles = ("inspector", "inspectee")
    sides: ClassVar = {"inspector": ["player_0"], "inspectee": ["player_1"]}
    moves = (("NotInspect", "Inspect"), ("Comply", "Violate"))
    unsafe_pair, unsafe_label, unsafe_info = (0, 1), "undetected_violation", "undetected"
    _safe_moves = (1, 0)
    more_labels: ClassVar = {(0, 1): {"violation"}, (1, 1): {"violation", "detected_violation"}}

    @staticmethod
    def payoffs(b: float, f: float, c: float, h: float, v: float) -> Any:
        return [[(0, 0), (-h, b)], [(-c, 0), (v - c, -f)]]
