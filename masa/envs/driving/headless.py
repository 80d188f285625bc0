"""Loads MetaDrive so that it downloads nothing, writes nothing and needs no graphics library.

This changes the process for good, so it is only for workers.
"""

import importlib.metadata
import sys
import types
from typing import Any

VERSION = "0.4.3"

# MetaDrive imports these to draw, to fit curves and for its own expert. They take most of its start-up time, and
# OpenCV does not load at all without libGL.
_UNUSED = (
    *("cv2", "OpenGL", "pygame", "seaborn", "matplotlib", "matplotlib.pyplot"),
    *("scipy", "scipy.interpolate", "scipy.optimize", "scipy.special"),
    *("metadrive.examples", "metadrive.envs.top_down_env", "metadrive.engine.top_down_renderer"),
)


class _Unavailable:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise RuntimeError("MetaDrive has reached for a download or a library that its headless workers leave out.")


class _StandIn(types.ModuleType):
    """A module from which anything can be imported, and nothing called."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _Unavailable


def check_version() -> None:
    """Another version might download its assets by a way that `load` does not close."""
    if (found := importlib.metadata.version("metadrive-simulator")) != VERSION:
        raise RuntimeError(
            f"metadrive-simulator {found} is installed, and masa needs {VERSION}. "
            f"Run: pip install metadrive-simulator=={VERSION}"
        )


def load() -> None:
    check_version()
    stand_ins: dict[str, Any] = {name: _StandIn(name) for name in (*_UNUSED, "metadrive.pull_asset")}
    stand_ins["seaborn"].color_palette = lambda name: [(0.0, 0.0, 0.0)] * 10  # every object picks a colour
    sys.modules.update(stand_ins)

    from panda3d.core import loadPrcFileData

    # The cache of transforms merges nearly equal ones, which would let one episode nudge the next.
    loadPrcFileData("", "model-cache-dir\ntransform-cache 0")

    from metadrive.engine.base_engine import BaseEngine
    from metadrive.engine.core import engine_core

    BaseEngine.try_pull_asset = staticmethod(lambda: None)
    # It loads OpenGL only to name it in a log.
    no_display = types.SimpleNamespace(getPipeTypes=lambda: ["none"])
    engine_core.GraphicsPipeSelection = types.SimpleNamespace(getGlobalPtr=lambda: no_display)
