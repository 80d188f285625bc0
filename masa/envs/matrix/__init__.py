"""Repeated games in which every player has two moves. The rules are those of MASA-Safe-RL."""

from masa.envs.matrix.bertrand import BertrandMatrix
from masa.envs.matrix.chicken import ChickenMatrix
from masa.envs.matrix.congestion import CongestionMatrix
from masa.envs.matrix.dpgg import DPGGMatrix
from masa.envs.matrix.inspection import InspectionMatrix

__all__ = ["BertrandMatrix", "ChickenMatrix", "CongestionMatrix", "DPGGMatrix", "InspectionMatrix"]
