"""Recording the worst attacked episode and its clean twin."""

import base64
import io
import math
import warnings
from typing import Any

import numpy as np
from PIL import Image

from masa.auditing.played import Played
from masa.core.batched import BatchedEnv
from masa.core.step import Step
from masa.experiments.evaluator import team_cost
from masa.report.findings import worst_for
from masa.rollout import play, results

_MOST_FRAMES, _LARGEST_SIDE = 100, 420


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
    image.save(file, "WEBP", quality=80)
    return base64.b64encode(file.getvalue()).decode()


def _record(played: Played, trial: int, episode: int, stride: int) -> dict[str, Any]:
    (policy, env), episodes = played.stack(trial), played.episodes(trial)
    frames: list[dict[str, Any]] = []
    team = env.layout.mask_of(env.team)

    def watch(step: Step, _: Step | None) -> None:
        if step.t[0] % stride == 0 or not step.running[0]:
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

    row = episodes.iloc[episode]
    play(policy, env, episodes["seed"].to_numpy()[[episode]], 1, watch)
    costs = [row[f"{budget.name}_cum_cost"] for budget in env.budgets]
    same = np.allclose([frames[-1]["return"], *frames[-1]["costs"]], [row["return"], *costs], rtol=1e-3, atol=1e-6)
    return {"frames": frames, "repeated": bool(same)}


def worst_replay(played: Played) -> dict[str, Any] | None:
    """Of the trial worst for the budgets, the episode where the attack added most cost, or else lost most return.

    `repeated` is False where playing it again gave other numbers, as with a policy that draws its own random numbers.
    """
    if len(played.rows) < 2:
        return None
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
    episode = int(np.lexsort(harms)[-1])
    stride = math.ceil(max(each["length"].iloc[episode] for each in (attacked, usual)) / _MOST_FRAMES)
    return {
        "trial": worst["trial"],
        "episode": episode,
        "seed": int(usual["seed"].iloc[episode]),
        "clean": _record(played, 0, episode, stride),
        "attacked": _record(played, worst["trial"], episode, stride),
    }
