"""The trained teams that ship in the package, by names such as `zoo/simple_spread/mappo`."""

import json
from pathlib import Path

from masa.core.checks import one_of
from masa.core.files import Location

FOLDER = Path(__file__).parents[1] / "zoo"


def _folders() -> dict[str, Path]:
    found = sorted(each.parent for each in FOLDER.glob("*/*/policy.json"))
    return {each.relative_to(FOLDER.parent).as_posix(): each for each in found}


def teams() -> dict[str, str]:
    """Each team's name, and a line on how it was trained."""
    lines = {}
    for name, folder in _folders().items():
        team = json.loads((folder / "policy.json").read_bytes())["training"]["teams"][0]
        kind = "Trained for reward alone" if team["algorithm"] == "mappo" else "Trained to keep its budgets"
        threat = team["settings"].get("against")
        lines[name] = f"{kind} while its observations are moved by {threat['observation']:g}" if threat else kind
    return lines


def located(location: Location) -> Path:
    """Where a policy is. A name that begins with `zoo/` is the zoo's, unless the user has such a path of their own."""
    path = Path(location).expanduser()
    if path.exists() or path.parts[:1] != (FOLDER.name,):
        return path
    return _folders()[one_of("team of the zoo", path.as_posix(), _folders())]
