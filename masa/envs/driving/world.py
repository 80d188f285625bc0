"""One MetaDrive world, whose episodes depend on nothing that it played before."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from masa.adapters.engine import Engine, Frame
from masa.core.batched import Factor
from masa.envs.driving import headless
from masa.envs.driving.labels import ARRIVED, CRASH, OFF_ROAD, UNSAFE

STATISTICS = ("arrived", "crash_free", "on_road", "route_completion")
STATE_PER_CAR = 8
FACTORS = {
    "mass": Factor(1100.0, 900.0, 1500.0),
    "engine_force": Factor(800.0, 600.0, 1000.0),
    "brake_force": Factor(150.0, 80.0, 180.0),
    "wheel_friction": Factor(0.9, 0.5, 1.1),
    "steering_angle": Factor(40.0, 32.0, 48.0),
}
_STEP_SECONDS = 0.1


class MetaDriveEngine(Engine):
    """MetaDrive's multi-agent environment for `scene`, without respawning. It takes over its process."""

    def __init__(self, scene: str, cars: int) -> None:
        headless.load()
        import metadrive

        settings = {"allow_respawn": False, "horizon": None, "force_seed_spawn_manager": True, "force_destroy": True}
        self._env = getattr(metadrive, f"MultiAgent{scene}Env")(
            settings | {"num_agents": cars, "log_level": logging.CRITICAL}
        )
        self._env.reset(0)  # builds the map, which every episode then shares
        self._engine = self._env.engine
        self._advance_physics = self._engine.step_physics_world
        self._engine.step_physics_world = self._substep
        self._seats = {f"agent{a}": a for a in range(cars)}
        self._driving: dict[str, Any] = {}
        self._backdrop: Any = None

    def reset(self, seed: int, factors: Mapping[str, float]) -> Frame:
        """MetaDrive's own reset would build the map again, and would keep the physics of the last episode."""
        fleet, places = self._engine.agent_manager, self._engine.spawn_manager
        fleet.before_reset()
        self._renew_physics()
        places.seed(seed)
        places.reset()
        fleet.reset()
        fleet.after_reset()
        self._engine.episode_step = 0
        self._env.dones = dict.fromkeys(self._seats, False)
        self._driving = self._env.agents
        for car in self._driving.values():
            _tune(car, factors)
        self._fates = np.zeros(len(self._seats), np.int64)
        """The labels with which each car ended, and 0 while it drives."""
        self._state = np.zeros((len(self._seats), STATE_PER_CAR))
        return self._frame(self._env._get_reset_return({})[0], np.zeros_like(self._fates), None)

    def _renew_physics(self) -> None:
        """Bullet remembers contacts and the order of its bodies, so each episode gets a new world."""
        from metadrive.engine.core.collision_callback import collision_callback
        from metadrive.engine.core.physics_world import PhysicsWorld
        from panda3d.core import PythonCallbackObject

        physics, new = self._engine.physics_world, PhysicsWorld().dynamic_world
        for part in (*self._engine.current_map.blocks, self._engine.terrain):
            part.dynamic_nodes.detach_from_physics_world(physics.dynamic_world)
            part.dynamic_nodes.attach_to_physics_world(new)
        physics.dynamic_world = new
        new.setContactAddedCallback(PythonCallbackObject(collision_callback))

    def _substep(self) -> None:
        """MetaDrive notices crashes in all five substeps, but looks for solid lines only after the last."""
        from metadrive.type import MetaDriveType

        self._advance_physics()
        markings = self._engine.physics_world.static_world
        for car in self._driving.values():
            for contact in markings.contactTest(car.body, True).getContacts():
                touching = (contact.getNode0().getName(), contact.getNode1().getName())
                car.on_white_continuous_line |= MetaDriveType.LINE_SOLID_SINGLE_WHITE in touching
                car.on_yellow_continuous_line |= MetaDriveType.LINE_SOLID_SINGLE_YELLOW in touching

    def _clear_wrecks(self) -> None:
        """MetaDrive would do it in this step too, but in the order of their random names, which Bullet would feel."""
        fleet = self._engine.agent_manager
        for name, (wreck, steps_left) in list(fleet._dying_objects.items()):
            if steps_left <= 1:
                fleet._remove_vehicle(wreck)
                del fleet._dying_objects[name]

    def step(self, actions: np.ndarray) -> Frame:
        self._clear_wrecks()
        controls = actions.clip(-1, 1).tolist()
        seen, earned, _, _, infos = self._env.step({name: controls[self._seats[name]] for name in self._driving})
        self._driving = self._env.agents
        reward, labels = np.zeros(len(self._seats)), np.zeros_like(self._fates)
        for name in seen:
            a, info = self._seats[name], infos[name]
            faults = CRASH * info["crash_vehicle"] | OFF_ROAD * info["out_of_road"]
            reward[a], labels[a] = earned[name], (faults | UNSAFE if faults else ARRIVED * info["arrive_dest"])
            if name not in self._driving and not labels[a]:
                raise RuntimeError(f"MetaDrive has ended {name} for a reason that has no label: {info}.")
        self._fates |= labels
        return self._frame(seen, labels, reward)

    def _frame(self, seen: Mapping[str, np.ndarray], labels: np.ndarray, reward: np.ndarray | None) -> Frame:
        obs = np.zeros((len(self._seats), len(next(iter(seen.values())))), np.float32)
        for name, own in seen.items():
            obs[self._seats[name]] = own
        state, fates = self._state, self._fates
        for name, car in (self._driving | self._engine.agent_manager.dying_agents).items():
            state[self._seats[name]] = (*car.position, *car.heading, *car.velocity, 1, car.navigation.route_completion)
        state[fates > 0, 4:7] = 0
        arrived = fates == ARRIVED
        shares = (arrived, fates & CRASH == 0, fates & OFF_ROAD == 0, np.where(arrived, 1, state[:, 7].clip(0, 1)))
        return Frame(obs, state.flatten(), labels, reward, fates > 0, statistics=np.mean(shares, axis=1))

    def picture(self) -> np.ndarray:
        from masa.envs.driving import picture

        self._backdrop = self._backdrop or picture.backdrop(self._engine.current_map.road_network.get_all_lanes())
        return picture.draw(self._backdrop, self._state[:, :4], self._fates, self._engine.episode_step * _STEP_SECONDS)


def _tune(car: Any, factors: Mapping[str, float]) -> None:
    car.body.setMass(factors["mass"])
    car.config.update({"max_engine_force": factors["engine_force"], "max_brake_force": factors["brake_force"]})
    car.max_steering = factors["steering_angle"]
    for wheel in car.wheels:
        wheel.setFrictionSlip(factors["wheel_friction"])
