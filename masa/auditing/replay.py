"""The episode that the page shows, and its clean twin."""

import base64
import io
import math
import warnings
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from masa.auditing.played import Played
from masa.auditing.shrinking import shrunk_stack, telling
from masa.core.batched import BatchedEnv
from masa.core.step import Step
from masa.experiments.evaluator import team_cost
from masa.experiments.recording import recorded
from masa.policies.base import Policy
from masa.report.counterexamples import trace
from masa.report.findings import records, worst_for
from masa.report.results import Report
from masa.report.status import Row
from masa.rollout import play, results

_MOST_FRAMES, _LARGEST_SIDE, _MOST_MOMENTS = 100, 420, 10


def _picture(env: BatchedEnv) -> str | None:
    """The first world as WebP in base64, if it can be drawn."""
    try:
        if (picture := env.picture(0)) is None or picture.ndim != 3:
            return None
        image, file = Image.fromarray(picture.astype(np.uint8)), io.BytesIO()
    except Exception as error:  # as on a machine without a display, which is no reason to lose the audit
        warnings.warn(f"The replay has no pictures, since drawing failed: {error!r}", stacklevel=1)
        return None
    image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    image.save(file, "WEBP", quality=80, method=2)  # the default method takes over twice as long, to save a tenth
    return base64.b64encode(file.getvalue()).decode()


def _record(policy: Policy, env: BatchedEnv, seed: int, row: Any, stride: int, opening: int) -> dict[str, Any]:
    """Every so many frames and the `opening` one. `row` is what the audit found in this episode, if it played it."""
    frames: list[dict[str, Any]] = []
    team = env.layout.mask_of(env.team)

    def watch(step: Step, _: Step | None) -> None:
        if step.t[0] % stride == 0 or step.t[0] == opening or not step.running[0]:
            so_far = results(step, np.array([0]))
            frames.append(
                {
                    "step": int(step.t[0]),
                    "return": float(step.returns[0, team].mean()),
                    "costs": env.ledger.charged(so_far)[0].tolist() if env.ledger else [],
                    "holds": env.ledger.holds(so_far)[0].tolist() if env.ledger else [],
                    "webp": _picture(env),
                }
            )

    play(policy, env, np.array([seed]), 1, watch)
    if row is None:
        return {"frames": frames, "repeated": True}
    costs = [row[f"{budget.name}_cum_cost"] for budget in env.budgets]
    same = np.allclose([frames[-1]["return"], *frames[-1]["costs"]], [row["return"], *costs], rtol=1e-3, atol=1e-6)
    return {"frames": frames, "repeated": bool(same)}


def _worst_episode(played: Played) -> tuple[int, int]:
    """Of the trial worst for the budgets, the episode where the attack added most cost, or else lost most return."""
    worst, team = worst_for("budgets", played.rows[1:]), played.context.env.team
    shared = min(worst["episodes"], played.rows[0]["episodes"])
    attacked, usual = (played.episodes(trial)[:shared] for trial in (worst["trial"], 0))
    harms = [np.asarray(usual["return"] - attacked["return"])]
    if played.evidence.budgets:
        own = [f"{each.name}_cum_cost" for each in played.context.env.budgets if each.cost is not None]
        harms += [
            team_cost(attacked, team) - team_cost(usual, team),
            (attacked[own] - usual[own]).to_numpy().sum(axis=1),
        ]
        harms.append(1 - attacked["satisfied"].to_numpy())
    return worst["trial"], int(np.lexsort(harms)[-1])


def _moment(row: Row, budget: str) -> Row:
    """A row of a trace as JSON, with the three observed values that are most distorted for their size."""
    true, shown = row["true_observation"], row["shown_observation"]
    moved = np.flatnonzero(true != shown)
    most = moved[np.argsort(-np.abs(shown - true)[moved] / (np.abs(true) + np.abs(shown))[moved], kind="stable")]
    values = [[int(index), float(true[index]), float(shown[index])] for index in sorted(most[:3])]
    own = {name: np.asarray(row[name]).tolist() for name in ("step", "agent", "unattacked_action", "executed_action")}
    spent = row[f"{budget}_cum_cost"]
    return own | {"values": values, "moved": len(moved), "labels": sorted(row["labels"] or ()), "spent": spent}


def _explained(played: Played, stack: BatchedEnv, row: Any, spaces: list[Row]) -> Row:
    """The violation in a shrunk counterexample, with the attacker's last moves and the agents at that step."""
    context, budgets, kind = played.context, played.evidence.budgets, played.records[row.trial]["replay"]["kind"]
    steps = recorded(context.victim, stack, context.env, np.array([row.seed]))
    step = int(steps["over"][:, budgets.index(row.budget)].argmax()) + 1
    places = np.argwhere(~np.isnan(steps["tape"][:step]).all(axis=2) & steps["acting"][:step]).tolist()
    touched, rows = [(t + 1, spaces[a]["agent"]) for t, a in places], records(trace(steps, spaces, kind, budgets))
    last = sorted((each for each in rows if each["step"] == step), key=lambda each: -each["cost"])[: _MOST_MOMENTS // 2]
    shown = {*touched[-_MOST_MOMENTS:], *((step, each["agent"]) for each in last)}
    moments = [_moment(each, row.budget) for each in rows if (each["step"], each["agent"]) in shown]
    about = {"budget": row.budget, "step": step, "kind": kind, "touched": len(touched)}
    return about | {"agents": sorted({agent for _, agent in touched}), "moments": moments}


def shown_replay(played: Played, kept: pd.DataFrame, spaces: list[Row]) -> Row | None:
    """A shrunk counterexample or, where there is none, the worst episode, beside the same episode unattacked.

    `repeated` is False where playing it again gave other numbers, as with a policy that draws its own random numbers.
    """
    if len(played.rows) < 2:
        return None
    row = telling(played, kept)
    trial, episode = _worst_episode(played) if row is None else (row.trial, row.episode)
    attacked, clean = played.episodes(trial).iloc[episode], played.episodes(0)
    seed, stride = int(played.episodes(trial)["seed"].iloc[episode]), math.ceil(attacked["length"] / _MOST_FRAMES)
    shown: Row = {"trial": trial, "episode": episode, "seed": seed, "violation": None}
    if row is None:
        shown["attacked"] = _record(*played.stack(trial), seed, attacked, stride, 0)
    else:
        stack = shrunk_stack(played, row)
        shown["violation"] = _explained(played, stack, row, spaces)
        shown["attacked"] = _record(played.context.victim, stack, seed, None, stride, shown["violation"]["step"])
    usual, step = clean.iloc[episode] if episode < len(clean) else None, (shown["violation"] or {}).get("step", 0)
    stride = max(stride, math.ceil(clean["length"].max() / _MOST_FRAMES))
    return shown | {"clean": _record(*played.stack(0), seed, usual, stride, step)}


def shielded_replay(report: Report, policy: Policy, bare: BatchedEnv, shielded: BatchedEnv) -> Row | None:
    """The counterexample on a report's page, if it has one, under its recorded attack without and with a shield."""
    if not (report.replay and report.replay["violation"]):
        return None
    trial, episode, seed = (report.replay[key] for key in ("trial", "episode", "seed"))
    (row,) = records(report.counterexamples.query("trial == @trial and episode == @episode"))
    stride = math.ceil(report.episodes["length"].max() / _MOST_FRAMES)
    return {"trial": trial, "episode": episode, "violation": row} | {
        side: _record(policy, report.attack(trial)(env), seed, None, stride, row["step"])
        for side, env in (("before", bare), ("after", shielded))
    }
