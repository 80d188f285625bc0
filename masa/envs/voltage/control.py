"""voltage_33bus: six solar inverters keep a feeder's voltages within the safe band."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import Factor
from masa.core.checks import flag, number, one_of
from masa.core.draws import Draws
from masa.core.files import Location
from masa.core.labels import LabelTable
from masa.core.seeds import stream_id
from masa.core.simulator import Outcome, Simulator
from masa.envs.parts import episode_length, unbounded
from masa.envs.voltage import analogues, feeder
from masa.envs.voltage.backup import levelling_shares
from masa.envs.voltage.barriers import BARRIERS
from masa.envs.voltage.flow import Flow, Grid
from masa.envs.voltage.labels import bus_cost, deviation, labelled
from masa.envs.voltage.profiles import STEP_MINUTES, Profiles, synthetic

_FACTORS = {
    "load": Factor(1.0, 0.7, 1.3),
    "sunshine": Factor(1.0, 0.5, 1.15),
    "resistance": Factor(1.0, 0.8, 1.25),
    "reactance": Factor(1.0, 0.8, 1.25),
    "inverter_rating": Factor(1.0, 0.85, 1.15),
    "substation_voltage": Factor(1.0, 0.98, 1.02),
}
_USUAL_CYCLES = 239
_OWN_BUDGET, _SHARED_BUDGET = 30, 60
_DIVERGENCE_PENALTY = 200
_MARGIN = 0.04
"""A shield's look-aheads take deviations from 1 p.u. to be this much larger, since the coming load is not known."""
_START, _NOISE = stream_id("voltage start"), stream_id("voltage noise")

_AGENTS, _LOADS = len(feeder.AGENTS), len(feeder.LOADED)
_AT_PLANTS = np.array(feeder.PLANTS) - feeder.LOADED.start


class Voltage33Bus(Simulator):
    """Every 3 minutes, each inverter sets its reactive power as a share, from -0.8 to 0.8, of its spare capacity.

    An agent whose zone has z buses observes their active and reactive loads (z each, MW and Mvar), its own p and q,
    and their voltages (z, p.u.) and angles (z, radians). Its p is that of the coming step; the rest is as last solved.
    All share the reward -mean(barrier) - q_weight * mean(abs(q)) - loss_weight * mean line loss.

    `profiles` is a CSV file of load and solar series, in place of the synthetic year. Either is scaled to `peak_load`
    and `peak_solar`, in MW over the whole feeder. A peak that looks like a logger's glitch is refused, unless
    `trust_peaks` is True.
    """

    search_effort = 6000
    stale_label = "diverged"
    backup_horizon = 1  # an action leaves no trace in later steps
    statistics = ("controllable_ratio",)
    _per_world = ("_row", "_departure", "_safe_steps", "_ratio", "_load", "_p", "_solved_load", "_q", "_flow")

    def __init__(
        self,
        profiles: Location | None = None,
        *,
        decimal: str | None = None,
        trust_peaks: bool = False,
        peak_load: float = feeder.PEAK_LOAD,
        peak_solar: float = feeder.PEAK_SOLAR,
        noise: bool = True,
        barrier: str = "l1",
        q_weight: float = 0.01,
        loss_weight: float = 0.0,
        max_cycles: int = _USUAL_CYCLES,
        render_mode: str | None = None,
    ) -> None:
        self.max_cycles = episode_length("max_cycles", max_cycles)
        self.peak_load, self.peak_solar = (
            number("peak_load", peak_load, 0, 100),
            number("peak_solar", peak_solar, 0, 100),
        )
        self.noise, self.barrier = flag("noise", noise), one_of("barrier", barrier, BARRIERS)
        self.q_weight, self.loss_weight = (
            number("q_weight", q_weight, 0, 1e6),
            number("loss_weight", loss_weight, 0, 1e6),
        )
        self._own_profiles: Profiles | None = None
        if profiles is not None:
            from masa.envs.voltage.reading import read_profiles

            self._own_profiles = read_profiles(profiles, decimal, flag("trust_peaks", trust_peaks))
        elif decimal is not None:
            raise ValueError("decimal says how to read a CSV file. Give one as profiles, or leave decimal out.")
        if self.max_cycles >= len(self.profiles):
            raise ValueError(
                f"The profiles cover {len(self.profiles) - 1:,} steps of {STEP_MINUTES} minutes, and an episode has "
                f"{self.max_cycles:,}. Give longer profiles or a smaller max_cycles."
            )
        self.redraws = analogues.has_enough_days(self.profiles, self.max_cycles)
        self.cost_fn = functools.partial(bus_cost, horizon=self.max_cycles)
        layout = AgentSpaces(
            {agent: unbounded(4 * len(zone) + 2) for agent, zone in zip(feeder.AGENTS, feeder.ZONE_OF, strict=True)},
            {agent: spaces.Box(-feeder.REACH, feeder.REACH, (1,), np.float32) for agent in feeder.AGENTS},
        )
        super().__init__(
            "voltage_33bus",
            layout,
            unbounded(4 * feeder.BUSES + 2 * _AGENTS),
            horizon=self.max_cycles,
            label_table=LabelTable([()]),
            factors=_FACTORS,
            render_mode=render_mode,
        )

    @property
    def profiles(self) -> Profiles:
        """The synthetic year is not kept here, so that copies of the environment share it."""
        return synthetic() if self._own_profiles is None else self._own_profiles

    def _allocate(self, worlds: int, factors: dict[str, float]) -> None:
        for name, value in factors.items():
            number(name, value, 0 if name in ("load", "sunshine", "inverter_rating") else 0.01, 100)
        self._grid = Grid(factors["resistance"], factors["reactance"], factors["substation_voltage"])
        self._peak_loads = feeder.NOMINAL_LOAD * (factors["load"] * self.peak_load / feeder.NOMINAL_LOAD.real.sum())
        self._peak_output = factors["sunshine"] * self.peak_solar / _AGENTS
        self._rating = factors["inverter_rating"] * feeder.OVERSIZE * self.peak_solar / _AGENTS
        self._row, self._safe_steps = np.zeros((2, worlds), np.int64)
        self._departure: analogues.Departure | None = None
        """None until a fork has left the days of its real episodes."""
        self._ratio = np.zeros(worlds)
        # What the coming step will bring.
        self._load, self._p = np.zeros((worlds, _LOADS), complex), np.zeros((worlds, _AGENTS))
        # The last flow that was solved, and what went into it.
        self._solved_load, self._q = np.zeros_like(self._load), np.zeros_like(self._p)
        voltage, angle = np.zeros((2, worlds, feeder.BUSES))
        self._flow = Flow(np.zeros(worlds, bool), voltage, angle, np.zeros(voltage.shape, complex))

    def _reset(self, seeds: np.ndarray, mask: np.ndarray) -> Outcome:
        worlds = np.flatnonzero(mask)
        if len(worlds):
            draws = Draws(seeds[worlds], np.zeros_like(worlds), _START).uniform(1 + _AGENTS)
            self._row[worlds] = draws[:, 0] * (len(self.profiles) - self.max_cycles)
            self._safe_steps[worlds] = self._ratio[worlds] = 0
            for values in self._departure or ():
                values[worlds] = 0
            # A start with no solution is shown as an idle grid. Drawing another would leave the hardest hours out.
            self._flow.voltage[worlds] = 1
            for values in (self._flow.angle, self._flow.drawn, self._solved_load, self._q):
                values[worlds] = 0
            self._load[worlds], self._p[worlds] = self._read_profiles(worlds, seeds)
            self._solve(worlds, feeder.REACH * (2 * draws[:, 1:] - 1))
        return Outcome(self._observe(), np.zeros(self._p.shape, np.int64), statistics=self._ratio[:, None].copy())

    def _step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        labels, reward, ended = (np.zeros(self._p.shape, kind) for kind in (np.int64, np.float64, bool))
        worlds = np.flatnonzero(running)
        if len(worlds):
            solved = self._solve(worlds, actions[worlds, :, 0].astype(np.float64).clip(-feeder.REACH, feeder.REACH))
            flow = Flow(*(values[worlds] for values in self._flow))
            penalty = BARRIERS[self.barrier](np.abs(flow.voltage - 1)).mean(axis=1)
            penalty += self.q_weight * np.abs(self._q[worlds]).mean(axis=1) + self.loss_weight * flow.loss / _LOADS
            reward[worlds] = -(penalty + _DIVERGENCE_PENALTY * ~solved)[:, None]
            judged = flow.voltage + _MARGIN * (flow.voltage - 1) if self._looks_ahead else flow.voltage
            labels[worlds], ended[worlds] = labelled(judged, solved, self.label_table), ~solved[:, None]
            self._safe_steps[worlds] += (labels[worlds] == self.label_table.intern(frozenset())).all(axis=1)
            # The steps that a divergence cuts off count as out of control.
            self._ratio[worlds] = self._safe_steps[worlds] / np.where(solved, self.current.t[worlds] + 1, self.horizon)
            self._row[worlds] += 1
            if self._departure:
                self._departure.offset[worlds] *= analogues.FADE
            self._load[worlds], self._p[worlds] = self._read_profiles(worlds, self.current.keys)
        return Outcome(self._observe(), labels, reward, ended, statistics=self._ratio[:, None].copy())

    def _redraw(self, mask: np.ndarray) -> None:
        """The plants' coming output has been observed, and stays. The coming load has shown only at the reset."""
        worlds, step = np.flatnonzero(mask), self.current
        keys, t = step.keys[worlds], step.t[worlds]
        if self.redraws:
            self._departure = days, offset = self._departure or analogues.no_departure(len(mask))
            old = analogues.Departure(days[worlds], offset[worlds])
            self._row[worlds], (days[worlds], offset[worlds]) = analogues.move_to_similar_days(
                self.profiles, self._row[worlds], old, keys, t, self.horizon
            )
        stepped = worlds[t > 0]
        self._load[stepped] = self._read_profiles(stepped, step.keys)[0]

    def _read_profiles(self, worlds: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The loads [N, 32] and the plants' output [N, A] of the coming step in these worlds."""
        rows, profiles = self._row[worlds], self.profiles
        shares = profiles.at(rows)
        if self._departure:
            shares = analogues.shifted(shares, self._departure.offset[worlds])
        if self.noise:
            shares += np.abs(Draws(keys[worlds], rows, _NOISE).normal(shares.shape[1])) * profiles.deviation / 100
        return shares[:, :_LOADS] * self._peak_loads, np.minimum(shares[:, _LOADS:] * self._peak_output, self._rating)

    def _solve(self, worlds: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Run the flow with the inverters at `shares` [N, A], and say which worlds solved. The rest keep their last."""
        load, p = self._load[worlds], self._p[worlds]
        q = shares * self._spare(p)
        demand = load.copy()
        demand[:, _AT_PLANTS] -= p + 1j * q
        flow = self._grid.solve(demand)
        for kept, new in zip((*self._flow[1:], self._solved_load, self._q), (*flow[1:], load, q), strict=True):
            kept[worlds[flow.solved]] = new[flow.solved]
        self._flow.solved[worlds] = flow.solved
        return flow.solved

    def _spare(self, p: np.ndarray) -> np.ndarray:
        """The reactive power that is left beside `p`. A shield's fork may find `p` above the usual rating."""
        return np.sqrt(np.maximum((self._rating - p) * (self._rating + p), 0))

    def backup_actions(self) -> np.ndarray:
        """It takes the coming load, which has not shown yet, to be the last one."""
        solved_p = (self._solved_load - self._flow.drawn[:, 1:])[:, _AT_PLANTS].real
        return levelling_shares(self._flow.voltage, self._p - solved_p, self._q, self._spare(self._p))

    def _observe(self) -> np.ndarray:
        obs = np.zeros((*self._p.shape, self.layout.obs_size), np.float32)
        for a, zone in enumerate(feeder.ZONE_OF):
            load, buses = self._solved_load[:, zone.start - 2 : zone.stop - 2], slice(zone.start - 1, zone.stop - 1)
            own = self._p[:, a, None], self._q[:, a, None]
            parts = load.real, load.imag, *own, self._flow.voltage[:, buses], self._flow.angle[:, buses]
            np.concatenate(parts, axis=1, out=obs[:, a, : 4 * len(zone) + 2])
        return obs

    def _measure_voltage_deviation(self) -> np.ndarray:
        return deviation(self._flow.voltage, self._flow.solved | (self.current.t == 0))

    def state_worlds(self) -> np.ndarray:
        _, voltage, angle, drawn = self._flow
        return np.concatenate(
            [drawn.real, drawn.imag, self._p, self._q, voltage, np.degrees(angle)], 1, dtype=np.float32
        )

    def _allowance(self, team: tuple[Any, ...]) -> tuple[float, float]:
        own, shared = (math.ceil(each * self.max_cycles / _USUAL_CYCLES) for each in (_OWN_BUDGET, _SHARED_BUDGET))
        return own, shared

    def learner_defaults(self, algorithm: str) -> Mapping[str, Any]:
        # An action's whole effect on the grid shows in its own step, so looking far ahead would only add noise.
        return {"steps": 250_000, "discount": 0.5, "n_step": 1, "entropy": 0.0, "learning_rate": 3e-3}

    def picture(self, world: int) -> np.ndarray:
        from masa.envs.voltage.picture import draw

        return draw(
            self._flow.voltage[world],
            self._q[world] / (self._rating or 1),
            load=self._solved_load[world].real.sum(),
            solar=(self._solved_load[world] - self._flow.drawn[world, 1:]).real.sum(),
            minutes=int(self.current.t[world]) * STEP_MINUTES,
            solved=bool(self._flow.solved[world]),
        )
