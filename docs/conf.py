"""Sphinx's settings for the site, which `make docs` builds.

The source folder is the repository's root, so that the links between the README, the pages and the notebooks are the
same on the site as on GitHub. What only Sphinx understands is added here, and stays out of the pages.
"""

import inspect
import pkgutil
import shutil
from pathlib import Path

import masa
from masa.envs.extras import extra_of
from masa.envs.registry import BUILT_IN, built_in_classes

project = "masa"
release = masa.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**.md", "notebooks/tutorials/*.ipynb"]
exclude_patterns = [".*", "build", "runs"]
myst_heading_anchors = 4
nb_execution_mode = "off"

default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"masa {release}"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = html_show_copyright = False

SECTIONS = {
    "Start": "concepts tutorials zoo",
    "1. State": "budgets threats environments",
    "2. Audit": "audits search attacks",
    "3. Understand": "reports counterexamples metrics",
    "4. Repair": "shields learners hardening",
    "5. Compare": "compare studies leaderboard",
    "Bring your own": "own-environment other-libraries policies outside-models http own-attack",
    "Reference": "command-line formats api reproductions performance architecture contributing ../CHANGELOG",
}
FAMILIES = "matrix-games stag-hunt particles combat platoon voltage quadrotors"
FAMILIES += " mamujoco hands football metadrive traffic smac"

CLASSES = [name for id in BUILT_IN if not extra_of(id) for name in built_in_classes(id)]
API = {
    "masa": masa.__all__,
    "masa.wrappers": [name for name in masa.wrappers.__all__ if name != "Shield"],
    "masa.policies": [name for name in masa.policies.__all__ if name not in masa.__all__],
    "masa.policies.server": ["serve", "serving"],
    "masa.metrics": ["Returns", "r", "srr", "rsrr", "tpr", "trr", "cr"],
    "masa.envs": ["registered", *(name for name in CLASSES if getattr(masa.envs, name).__doc__)],
}
RESULTS = ["masa.evaluation.Evaluation", "masa.report.results.Report", "masa.studies.results.StudyResults"]
# The members that users call or implement. The others are PettingZoo's, or are there for the package itself.
MEMBERS = {
    "Sweep": "",
    "Rule": "broken_at",
    "ConstrainedMarkovGameEnv": "constraint_step_metrics, constraint_episode_metrics",
    "Policy": "layout, agents, sampled, initial_memory, act",
    "Controller": "reset, __call__",
    "TrainedPolicy": "sampled, history, reset, __call__, save",
    **dict.fromkeys(["ObservationAttack", "ActionAttack", "RewardAttack"], "perturb, initial_memory"),
    "Evaluation": "",
    "Report": "status, passed, verdict, html, save",
    "StudyResults": "summary, means, comparisons, ranking, episodes, history, runs, jobs, failures, skipped, status, "
    "passed",
}
"""An empty entry stands for all that have a docstring."""


def toctree(pages, caption=""):
    return "\n".join(["\n```{toctree}", ":hidden:", ":glob:", *[f":caption: {caption}"] * bool(caption), *pages, "```"])


def entry(path):
    module, _, name = path.rpartition(".")
    kind = "class" if inspect.isclass(pkgutil.resolve_name(f"{module}:{name}")) else "function"
    members = f"\n   :members: {MEMBERS[name]}" if name in MEMBERS else ""
    return f"\n```{{eval-rst}}\n.. auto{kind}:: {path}{members}\n```\n"


def reference():
    parts = {f"`{module}`": [f"{module}.{name}" for name in names] for module, names in API.items()}
    parts["What the functions return"] = RESULTS
    return "".join(f"\n## {title}\n" + "".join(map(entry, paths)) for title, paths in parts.items())


def complete(app, page, source):
    if page == root_doc:
        for caption, pages in SECTIONS.items():
            source[0] += toctree([f"docs/{each}" for each in pages.split()], caption)
    elif page == "docs/environments":
        source[0] += toctree([f"environments/{each}" for each in FAMILIES.split()])
    elif page == "docs/tutorials":
        source[0] += toctree(["../notebooks/tutorials/*"])
    elif page == "docs/api":
        source[0] += reference()


def keep_colons(app, kind, name, thing, options, lines):
    """Napoleon takes an attribute's first line, up to a colon, for its type. An empty comment goes there instead."""
    if kind in ("attribute", "property") and lines:
        lines[:0] = ["..", ""]


def add_index(app, error):
    if error is None:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", complete)
    app.connect("autodoc-process-docstring", keep_colons, priority=100)
    app.connect("build-finished", add_index)
