"""One SUMO simulation, run through libsumo, which allows one in a process."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from masa.adapters.engine import Engine, Frame
from masa.core.batched import Factor
from masa.envs.traffic.grid import Grid
from masa.envs.traffic.labels import LONG_QUEUE, LONG_WAIT, UNSAFE
from masa.envs.traffic.lights import Lights
from masa.envs.traffic.memory_file import MemoryFile
from masa.envs.traffic.network import Network
from masa.envs.traffic.own_files import OwnFiles
from masa.envs.traffic.queues import Queues

STATISTICS = ("arrived", "moving_share")
FACTORS = {
    "demand": Factor(1.0, 0.7, 1.4),
    "speed_limit": Factor(1.0, 0.7, 1.2),
    "acceleration": Factor(1.0, 0.6, 1.2),
    "time_gap": Factor(1.0, 1.0, 1.6),
}
_OPTIONS = (
    # By default SUMO lifts a vehicle out of a jam after 300 s, and out of a collision at once.
    *("--time-to-teleport=-1", "--collision.action=warn"),
    *("--xml-validation=never", "--xml-validation.net=never", "--no-step-log", "--no-warnings"),
)
_USUAL_QUEUE, _USUAL_SECONDS = 10, 60
"""The units of observations."""


class Rules(NamedTuple):
    step_seconds: int
    yellow_seconds: int
    least_green: int
    queue_limit: float
    wait_limit: float


def observed(lanes: int, phases: int) -> int:
    """The size of a junction's observation."""
    return phases + 3 * lanes + 3


class SumoEngine(Engine):
    def __init__(self, source: Grid | OwnFiles, rules: Rules) -> None:
        os.environ["LIBSUMO_AS_TRACI"] = "quiet"  # or it prints a remark about pyarrow
        import libsumo

        self._sumo, self._source, self._rules = libsumo, source, rules
        content = source.network()
        self._network, self._network_file = Network(ElementTree.fromstring(content)), MemoryFile(content)
        self._agents = list(source.sizes)
        self._queues = Queues(libsumo, self._network, self._agents)
        self._error_log = MemoryFile()
        self._backdrop: Any = None

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """SUMO prints the cause of an error, and often leaves it out of the exception."""
        stderr = os.dup(2)
        os.dup2(self._error_log.handle, 2)
        try:
            yield
        except (self._sumo.TraCIException, self._sumo.FatalTraCIError) as error:
            cause = " ".join(f"{self._error_log.read().decode(errors='replace')} {error}".split())
            raise ValueError(f"SUMO cannot run this network with these routes: {cause[:1000]}") from None
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)

    def reset(self, seed: int, factors: Mapping[str, float]) -> Frame:
        # As an additional file, routes are read in full. As a route file, those out of order would be dropped.
        routes = MemoryFile(self._source.routes(seed))
        options = [f"--net-file={self._network_file.path}", f"--additional-files={routes.path}", *_OPTIONS]
        options += self._source.options
        short_seed = np.random.SeedSequence(seed).generate_state(1)[0] >> 1
        options += [f"--seed={short_seed}", f"--begin={self._source.begin}", f"--scale={factors['demand']}"]
        with self._explained():
            self._sumo.simulation.load(options)
            self._tune(factors)
        rules = self._rules
        greens = [self._network.signals[agent].greens for agent in self._agents]
        self._lights = [Lights(own, rules.yellow_seconds, rules.least_green) for own in greens]
        self._shown = [""] * len(greens)
        self._queues.clear()
        self._seconds = self._arrived = self._vehicle_seconds = 0
        self._waiting_seconds = 0.0
        self._labels = np.zeros(len(greens), np.int64)
        return self._frame(None)

    def _tune(self, factors: Mapping[str, float]) -> None:
        lane, kind = self._sumo.lane, self._sumo.vehicletype
        for factor, domain, read, write in (
            ("speed_limit", lane, lane.getMaxSpeed, lane.setMaxSpeed),
            ("acceleration", kind, kind.getAccel, kind.setAccel),
            ("time_gap", kind, kind.getTau, kind.setTau),
        ):
            if factors[factor] != 1:
                # All are read first, since the name of a distribution stands for one of its types.
                for name, value in [(name, read(name)) for name in domain.getIDList()]:
                    write(name, value * factors[factor])

    def step(self, actions: np.ndarray) -> Frame:
        for lights, phase in zip(self._lights, actions[:, 0].tolist(), strict=True):
            lights.ask_for(int(phase))
        rules, queues = self._rules, self._queues
        waiting, faults = np.zeros(len(self._agents)), np.zeros_like(self._labels)
        with self._explained():
            for _ in range(rules.step_seconds):
                self._play_one_second()
                waiting += queues.lengths.sum(axis=1)
                faults |= LONG_QUEUE * (queues.longest.round(6) > rules.queue_limit)
                faults |= LONG_WAIT * (queues.waits.max(axis=1) > rules.wait_limit)
        self._waiting_seconds += waiting.sum()
        self._labels = faults | UNSAFE * (faults > 0)
        return self._frame(-waiting / rules.step_seconds)

    def _play_one_second(self) -> None:
        simulation = self._sumo.simulation
        for a, lights in enumerate(self._lights):
            if (colours := lights.tick()) != self._shown[a]:
                self._shown[a] = colours
                self._sumo.trafficlight.setRedYellowGreenState(self._agents[a], colours)
        simulation.step()
        if simulation.getStartingTeleportNumber():
            raise RuntimeError(f"SUMO has teleported {simulation.getStartingTeleportIDList()}, which could hide a jam.")
        self._queues.count()
        self._seconds += 1
        self._arrived += simulation.getArrivedNumber()
        self._vehicle_seconds += self._queues.present

    def _frame(self, reward: np.ndarray | None) -> Frame:
        queues, rows = self._queues, []
        legal = np.zeros((len(self._agents), max(phases for _, phases in self._source.sizes.values())), bool)
        for a, (lights, (lanes, phases)) in enumerate(zip(self._lights, self._source.sizes.values(), strict=True)):
            current = np.arange(phases) == lights.phase
            legal[a, :phases] = current | lights.free
            age = min(max(lights.age / _USUAL_SECONDS, 0), 1)
            vehicles = np.array([self._sumo.lane.getLastStepVehicleNumber(lane) for lane in queues.lanes[a]])
            counts = np.append(vehicles, queues.lengths[a, : lanes + 1]) / _USUAL_QUEUE
            rows.append(np.concatenate([current, [age], counts, queues.waits[a, : lanes + 1] / _USUAL_SECONDS]))
        obs = np.zeros((len(rows), max(map(len, rows))), np.float32)
        for a, row in enumerate(rows):
            obs[a, : len(row)] = row
        statistics = np.array([self._arrived, 1 - self._waiting_seconds / max(self._vehicle_seconds, 1)])
        return Frame(obs, np.concatenate(rows), self._labels, reward, legal=legal, statistics=statistics)

    def picture(self) -> np.ndarray:
        from masa.envs.traffic import picture

        self._backdrop = self._backdrop or picture.backdrop(self._network)
        showing = {agent: lights.showing for agent, lights in zip(self._agents, self._lights, strict=True)}
        return picture.draw(self._backdrop, self._sumo, self._network, showing, self._labels, self._seconds)

    def close(self) -> None:
        if self._sumo.simulation.isLoaded():
            self._sumo.simulation.close()
