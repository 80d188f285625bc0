"""The outside engines that some families of environments need, and how to get each."""

import importlib.util
import shlex
import sys
from typing import NamedTuple


class Extra(NamedTuple):
    modules: tuple[str, ...]
    arguments: str
    """What follows `python -m` in the command that installs it."""

    @property
    def installed(self) -> bool:
        try:
            return all(name in sys.modules or importlib.util.find_spec(name) for name in self.modules)
        except ModuleNotFoundError:  # the package of a dotted name
            return False

    @property
    def command(self) -> str:
        return f"{shlex.quote(sys.executable)} -m {self.arguments}"


class MissingEngineError(ModuleNotFoundError, RuntimeError):
    """An environment's engine is not installed."""


_MUJOCO = Extra(("mujoco", "gymnasium_robotics"), 'pip install "masa-marl[mujoco]"')
# Left to itself, pip would add a protobuf that breaks TensorBoard, and a pygame that writes over pygame-ce.
_SMAC = "pip install --no-deps pysc2 s2clientprotocol protobuf absl-py portpicker websocket-client git+https://{}"
_BY_PREFIX = {
    "mamujoco": _MUJOCO,
    "hands": _MUJOCO,
    "football": Extra(("gfootball_engine",), "masa.envs.football.build"),
    "metadrive": Extra(("metadrive",), 'pip install "masa-marl[metadrive]"'),
    "traffic": Extra(("sumo", "libsumo"), 'pip install "masa-marl[sumo]"'),
    "highway": Extra(("highway_env",), 'pip install "masa-marl[highway]"'),
    **{name: Extra((name,), f'pip install "masa-marl[{name}]"') for name in ("lbforaging", "rware", "vmas")},
    "smac": Extra(("smac.env",), _SMAC.format("github.com/oxwhirl/smac.git")),
    "smacv2": Extra(("smacv2",), _SMAC.format("github.com/oxwhirl/smacv2.git")),
}


def extra_of(id: str) -> Extra | None:
    """What the built-in environment `id` needs beyond the package itself."""
    return _BY_PREFIX.get(id.partition("_")[0])


def require(id: str) -> None:
    if (extra := extra_of(id)) and not extra.installed:
        raise MissingEngineError(f"{id} needs an engine that is not installed. Run: {extra.command}")
