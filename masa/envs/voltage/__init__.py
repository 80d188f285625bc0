"""Active voltage control by solar inverters, after MAPDN (Wang et al., 2021)."""

from masa.envs.voltage.baseline import droop
from masa.envs.voltage.control import Voltage33Bus

__all__ = ["Voltage33Bus", "droop"]
