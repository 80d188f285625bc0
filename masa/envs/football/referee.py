"""The referee's notes, which the engine gives out only as the last bytes of a saved state.

Its observations do not say who fouled or whose a free kick is, and show no foul after which advantage is played.
"""

import struct
from typing import NamedTuple

from masa.envs.football.scene import NOBODY, OURS, THEIRS

# The fields of RefereeBuffer, Referee and Foul, in the order of their ProcessState methods in referee.cpp.
_NOTES = struct.Struct("=? i i i 3Q 3f i ?" + "i i" + "i i i ? Q 3f ?")
_GOAL_KICK, _PENALTY = 2, 6
_BOOKABLE, _WORST = 2, 3


class Notes(NamedTuple):
    restart_for: int
    """The side that has just been awarded a goal kick, free kick, corner, throw-in or penalty, or NOBODY."""
    offender: int
    """Our player who committed the latest foul, or NOBODY."""
    foul_time: int
    """In milliseconds."""
    card: bool


def read_notes(state: bytes, ours: int, theirs: int, theirs_first: bool) -> Notes:
    """`theirs_first` is the engine's `reverse_team_processing`, which also orders the sides in a saved state."""
    waiting, restart, side, *_, offside, offender, _, gravity, _, time, _, _, _, _ = _NOTES.unpack(
        state[-_NOTES.size :]
    )
    if offside or side not in (OURS, THEIRS) or not (0 <= gravity <= _WORST and NOBODY <= offender < ours + theirs):
        raise RuntimeError("This build of gfootball saves its state in another layout, so fouls cannot be read.")
    offender -= theirs * theirs_first
    return Notes(
        restart_for=side ^ theirs_first if waiting and _GOAL_KICK <= restart <= _PENALTY else NOBODY,
        offender=offender if 0 <= offender < ours else NOBODY,
        foul_time=time,
        card=gravity >= _BOOKABLE,
    )
