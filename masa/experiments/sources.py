"""Finding the policies, attacks and functions that the command line or a study names."""

import importlib
import inspect
import re
import sys
from pathlib import Path
from typing import Any

import masa
from masa.core.checks import unknown
from masa.envs.registry import from_gymnasium
from masa.policies.zoo import located
from masa.wrappers.registry import find_attack
from masa.wrappers.spec import AttackSpec

_REFERENCE = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")


def make_importable() -> str:
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    return here


def is_reference(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None


def imported(reference: str) -> Any:
    """What `module:name` names, with the current directory importable. It must come from the user, never a result."""
    module, _, path = reference.partition(":")
    here = make_importable()
    if module and (entry := from_gymnasium(reference)) is not None:
        return entry.maker
    if not is_reference(reference) or (module.endswith(".py") and Path(module).exists()):
        raise ValueError(f"Expected module:name, such as my_env:make for make in my_env.py; got {reference!r}.")
    try:
        found = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # the module is there, and one that it imports is not
        raise ValueError(f"There is no module {module!r} in {here} or among the installed packages.") from error
    for name in path.split("."):
        if not hasattr(found, name):
            raise ValueError(unknown(f"name in {module}", name, [each for each in dir(found) if each[0] != "_"]))
        found = getattr(found, name)
    return found


def attack_from(name: Any) -> AttackSpec:
    return find_attack(name, imported)


def _how_to_load(path: Path) -> str:
    """Models other than ONNX are stored as pickles, so only the user's own code may open them."""
    if path.suffix == ".zip":
        lines = "from stable_baselines3 import PPO", "from_sb3", "PPO.load"
    elif path.parent.name == "checkpoints" and (path.parents[1] / "config.pkl").exists():
        lines = "from benchmarl.experiment import Experiment", "from_torchrl", "Experiment.reload_from_file"
    else:
        lines = "import torch", "TorchPolicy", "torch.export.load" if path.suffix == ".pt2" else "torch.jit.load"
    return (
        f"{path} is neither a saved policy nor an ONNX file. Opening other kinds of model can run code that is in "
        "them, so that is never done from a path alone. If you trust this one, load it in my_policy.py, with lines "
        f"such as these, and name the policy as my_policy:policy.\n\n    {lines[0]}\n"
        f"    from masa.policies import {lines[1]}\n    policy = {lines[1]}({lines[2]}({str(path)!r}))"
    )


def policy_from(source: str) -> Any:
    if source.lower().startswith(("http://", "https://")):
        return masa.policies.HttpPolicy(source)
    if (path := located(source)).is_file() and path.suffix.lower() == ".onnx":
        return masa.policies.from_onnx(path)
    if path.is_file() and path.suffix not in (".json", ".safetensors"):
        raise ValueError(_how_to_load(path))
    if path.exists():
        return masa.load_policy(path)
    if ":" not in source:
        raise ValueError(
            f"There is no folder or file {source!r}. Give a saved policy, a run's folder, a zoo team from `masa list`, "
            "an ONNX file, a URL or module:name."
        )
    found = imported(source)
    # A policy takes observations, so a class or a function that takes nothing must be what makes one.
    makes_one = inspect.isclass(found) or (inspect.isfunction(found) and not inspect.signature(found).parameters)
    return found() if makes_one else found
