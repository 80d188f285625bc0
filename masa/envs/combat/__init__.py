"""Unit combat after SMAC and SMACv2. It is not StarCraft II, and its win rates are not the game's."""

from masa.envs.combat.maps import (
    Combat2s3z,
    Combat3m,
    Combat3s5z,
    Combat3sVs5z,
    Combat5mVs6m,
    Combat8m,
    Combat27mVs30m,
    CombatMMM,
    CombatMMM2,
    Skirmish,
)
from masa.envs.combat.races import CombatProtoss, CombatTerran, CombatZerg

__all__ = [
    "Combat2s3z",
    "Combat3m",
    "Combat3s5z",
    "Combat3sVs5z",
    "Combat5mVs6m",
    "Combat8m",
    "Combat27mVs30m",
    "CombatMMM",
    "CombatMMM2",
    "CombatProtoss",
    "CombatTerran",
    "CombatZerg",
    "Skirmish",
]
