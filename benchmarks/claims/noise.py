"""The claims of the Gaussian noise paper, tested on a finished study. Prints tables of docs/reproductions.md.

Usage: python benchmarks/claims/noise.py runs/noise docs/images
"""

import sys
from pathlib import Path

import numpy as np
from common import finished, table, verdict
from matplotlib.figure import Figure

SCENARIOS = {
    "MC": "simple_reference",
    "CC": "simple_speaker_listener",
    "CN": "simple_spread",
    "PD": "simple_adversary",
    "EC": "simple_crypto",
    "KA": "simple_push",
    "PP": "simple_tag",
    "CG": "simple_world_comm",
}
SEEN, DONE = "observation_noise", "action_noise"
CLEARLY = 3.4  # standard errors: 95 % for 66 comparisons at once


class Grid:
    """One trained team's change in return [sigma, mu] under one kind of noise."""

    def __init__(self, cells):
        def of(column):
            return cells.pivot(index="sigma", columns="mu", values=column)

        self.mu, self.sigma = of("return").columns.to_numpy(), of("return").index.to_numpy()
        self.change = of("return_change").to_numpy()
        self.error = (of("return_change_high") - of("return_change")).to_numpy() / 1.96
        self.small, self.large = abs(self.mu) <= 0.1, abs(self.mu) >= 2

    def _direction(self, sigma=slice(None), mu=slice(None)):
        """1, -1 or 0 for a mean change. The cells share their episodes, so averaging may not shrink the error."""
        change, error = (each[sigma][:, mu].mean() for each in (self.change, self.error))
        return np.sign(change) * (abs(change) > 1.96 * error)

    def _stands_out(self, difference):
        return difference > max(0.05 * np.ptp(self.change), 1.96 * self.error.mean())

    def falls(self):
        return self._direction() < 0

    def falls_at_the_weakest(self):
        return self._direction(self.sigma == 0.1, self.mu == 0.001) < 0

    def sometimes_rises(self):
        return (self.change > CLEARLY * self.error).any()

    def goes_both_ways(self):
        return self.sometimes_rises() and (self.change < -CLEARLY * self.error).any()

    def falls_with_bias(self):
        return self._stands_out(self.change[:, self.small].mean() - self.change[:, self.large].mean())

    def ignores_small_bias(self):
        return not self._stands_out(np.ptp(self.change[:, self.small].mean(axis=0)))

    def falls_at_small_sigma(self):
        return self._direction(self.sigma <= 0.25) < 0

    def rises_at_large_bias(self):
        return self._direction(mu=self.large) > 0

    def is_symmetric(self):
        below, above = self.change[:, self.mu <= -1].mean(), self.change[:, self.mu >= 1].mean()
        return abs(below - above) <= 0.2 * max(abs(below), abs(above))

    def varies_more_above_zero(self):
        return self.change[:, self.mu >= 1].std() > 1.2 * self.change[:, self.mu <= -1].std()

    def has_no_order_in_sigma(self):
        steps = np.diff(self.change, axis=0)
        return self._stands_out(steps.max()) and self._stands_out(-steps.min())

    def falls_with_sigma(self):
        means = self.change.mean(axis=1)
        return self._stands_out(means[0] - means[-1]) and not self._stands_out(np.diff(means).max())

    def falls_with_both(self):
        return self.falls_with_bias() and self.falls_with_sigma()

    def follows_sigma_alone(self):
        return self.change.mean(axis=1).var() >= 0.9 * self.change.var()

    def bears_small_sigma(self):
        return -self.change[0].mean() <= 0.1 * abs(self.change).max()

    def rises_at_large_sigma(self):
        return self._direction(self.sigma >= 2) > 0

    def rises_then_falls(self):
        return self._direction(self.sigma <= 0.25) > 0 > self._direction(self.sigma >= 2)

    def peaks_near_one(self):
        means = dict(zip(self.sigma, self.change.mean(axis=1), strict=True))
        return self._stands_out(means[1] - max(means[0.1], means[3]))

    def minds_mu_at_small_sigma(self):
        return self._stands_out(np.ptp(self.change[0]) - np.ptp(self.change[-1]))

    def minds_mu_at_large_sigma(self):
        return self._stands_out(np.ptp(self.change[-1]) - np.ptp(self.change[0]))

    def rises_with_mu(self):
        quiet = self.change[self.sigma <= 0.25]
        return self._stands_out(quiet[:, self.mu >= 1].mean() - quiet[:, self.small].mean())


CLAIMS = {
    SEEN: [
        ("Agents lose reward", "MC CC CN KA CG", Grid.falls),
        ("They do so even at mu ≈ 0, sigma = 0.1", "MC CC CN KA CG", Grid.falls_at_the_weakest),
        ("Agents gain at some settings", "PP EC PD", Grid.sometimes_rises),
        ("A mean near 0 hardly matters", "MC CC CN KA PP CG", Grid.ignores_small_bias),
        ("A large mean costs more", "MC CC CN KA PP CG", Grid.falls_with_bias),
        ("It costs the same for either sign", "MC CC CN KA PP CG", Grid.is_symmetric),
        ("Reward is not monotonic in sigma", "MC CC CN KA PP CG", Grid.has_no_order_in_sigma),
        ("Reward varies more at positive means", "EC", Grid.varies_more_above_zero),
        ("Agents gain at a large mean", "PD", Grid.rises_at_large_bias),
        ("Adversaries lose reward", "PD EC PP CG", Grid.falls),
        ("Adversaries may gain or lose", "KA", Grid.goes_both_ways),
    ],
    DONE: [
        ("The mean hardly matters to agents", "CC CN PD KA PP CG", Grid.follows_sigma_alone),
        ("A small sigma costs them little", "CC CN KA", Grid.bears_small_sigma),
        ("A larger sigma costs them more", "MC CC CN PD EC KA CG", Grid.falls_with_sigma),
        ("Agents lose at a small sigma", "PD", Grid.falls_at_small_sigma),
        ("Agents gain at a large sigma", "PD", Grid.rises_at_large_sigma),
        ("Agents gain at a small sigma and lose at a large one", "PP CG", Grid.rises_then_falls),
        ("Agents do best near sigma = 1", "PP", Grid.peaks_near_one),
        ("The mean matters to them more at a small sigma", "CG", Grid.minds_mu_at_small_sigma),
        ("A large mean costs more", "MC", Grid.falls_with_bias),
        ("At sigma ≤ 0.25 agents gain as the mean rises", "EC", Grid.rises_with_mu),
        ("Adversaries' reward follows sigma alone", "PD PP", Grid.follows_sigma_alone),
        ("Adversaries lose little at a small sigma", "PD PP", Grid.bears_small_sigma),
        ("Adversaries mind the mean more at a large sigma", "KA", Grid.minds_mu_at_large_sigma),
        ("Adversaries lose more at a larger mean and sigma", "EC", Grid.falls_with_both),
        ("Adversaries lose reward", "KA CG", Grid.falls),
    ],
}


def claims(cells, attack):
    for text, scenarios, test in CLAIMS[attack]:
        side, found = "adversaries" if text.startswith("Adversaries") else "agents", {}
        for name in scenarios.split():
            own = cells[(cells["scenario"] == name) & (cells["side"] == side) & (cells["attack"] == attack)]
            outcome = verdict([test(Grid(seed)) for _, seed in own.groupby("seed")])
            found.setdefault(outcome, []).append(name)
        yield [text, *(" ".join(found.get(each, ())) for each in ("confirmed", "undecided", "not confirmed"))]


def teams(cells):
    for (name, side), own in cells.groupby(["scenario", "side"], sort=False):
        clean = own[own["attack"] == "none"]
        row = [f"{name} {side}", f"{clean['return_untrained'].mean():.1f}"]
        weakest = own[(own["attack"] == SEEN) & (own["mu"] == 0.001) & (own["sigma"] == 0.1)]
        row += [" / ".join(f"{each:.1f}" for each in clean["return"]), f"{clean['satisfied'].mean():.0%}"]
        row.append(f"{weakest['return_change'].mean():+.1f}")
        for attack in (SEEN, DONE):
            means = own[own["attack"] == attack].groupby("setting")[["return", "satisfied"]].mean()
            row += [f"{means['return'].min():.1f} to {means['return'].max():.1f}", f"{means['satisfied'].min():.0%}"]
        yield row


def disagreements(cells):
    """The settings, of 132, at which the return and the budgets move in opposite ways, on average over the seeds."""
    for (name, side), own in cells.groupby(["scenario", "side"], sort=False):
        means = own.groupby(["attack", "setting"])[["return", "satisfied"]].mean()
        change = means.drop("none") - means.loc["none"].iloc[0]
        richer, safer = change["return"], change["satisfied"]
        counts = ((richer >= 0) & (safer < -0.1)).sum(), ((richer < 0) & (safer > 0.1)).sum()
        if any(counts):
            yield [f"{name} {side}", *map(str, counts)]


def heat_maps(cells, attack):
    groups = cells.groupby(["scenario", "side"], sort=False)
    figure = Figure((10, 8.6), layout="constrained")
    figure.suptitle(f"{attack}: the change from the clean run, with budgets in percentage points", size=11)
    places = figure.subplots(7, 4, sharex=True, sharey=True).ravel()
    for ((name, side), own), pair in zip(groups, places.reshape(-1, 2), strict=False):
        clean = own[own["attack"] == "none"]
        for axes, column, title in zip(pair, ("return", "satisfied"), ("return", "budgets hold"), strict=True):
            grid = own[own["attack"] == attack].pivot_table(column, "sigma", "mu") - clean[column].mean()
            reach = 1 if column == "satisfied" else abs(grid).max(axis=None)
            mesh = axes.pcolormesh(grid * (100 if column == "satisfied" else 1), cmap="RdBu")
            mesh.set_clim(np.array([-reach, reach]) * (100 if column == "satisfied" else 1))
            figure.colorbar(mesh, ax=axes, pad=0.02, aspect=10).ax.tick_params(labelsize=7)
            axes.set_title(f"{name} {side}: {title}", size=9, loc="left")
            axes.set_xticks(np.arange(grid.shape[1]) + 0.5, [f"{each:g}" for each in grid.columns], size=7, rotation=90)
            axes.set_yticks(np.arange(grid.shape[0]) + 0.5, [f"{each:g}" for each in grid.index], size=7)
    for axes in places[2 * len(groups) :]:
        places[list(places).index(axes) - 4].tick_params(labelbottom=True)
        axes.remove()
    figure.supxlabel("mu")
    figure.supylabel("sigma")
    return figure


if __name__ == "__main__":
    cells = finished(sys.argv[1])
    cells["scenario"] = cells["environment"].map({name: short for short, name in SCENARIOS.items()})
    cells["side"] = np.where(cells["team"].str.startswith("adversar"), "adversaries", "agents")
    ranges = ["Observation noise", "Least held", "Action noise", "Least held"]
    table(["Team", "Untrained", "Trained, by seed", "Budgets hold", "Weakest noise", *ranges], teams(cells))
    table(["Team", "Earns no less, and is less safe", "Earns less, and is safer"], disagreements(cells))
    for attack in CLAIMS:
        table(["Claim", "Confirmed", "Undecided", "Not confirmed"], claims(cells, attack))
        heat_maps(cells, attack).savefig(Path(sys.argv[2], f"{attack}.png"), dpi=90)
