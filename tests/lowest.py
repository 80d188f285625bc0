"""Prints the requirements for `make test-lowest`: what users install, at its lower bounds, and what the tests need."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in (*project["dependencies"], *extras["dask"], *extras["tensorboard"]):
    print("{}=={}".format(*re.match(r"(.+?)>=([\w.]+)", requirement).groups()))
print("mpe2", "pytest", "stable-baselines3", sep="\n")
