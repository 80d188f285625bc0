"""The clock that every measurement uses, in whichever environment it runs. `speed.py` starts these processes.

A job sets itself up and then works for ever, telling `tick` what it has done. The clock ends the process.
"""

import importlib
import importlib.metadata
import itertools
import json
import resource
import sys
import time

_SCENARIOS = {"simple_spread": "v4", "simple_tag": "v4", "simple_world_comm": "v3"}
EPISODE = 25
"""The steps in an episode of particles."""
WORLDS, EPOCHS, MINIBATCHES, HIDDEN, BATCH = 256, 4, 4, (64, 64), 1024
"""What learners on both sides are given."""


class Clock:
    def __init__(self, request, packages):
        self.request, self.packages = request, packages
        self.start_up, self.rates, self.work, self.seconds = None, [], 0, 0.0
        self.last = self.round_began = time.perf_counter()

    def tick(self, work):
        """`work` steps or updates were done since the last tick. The time before `tick(0)` is not counted."""
        now = time.perf_counter()
        if work and self.start_up is None:
            self.start_up, self.round_began = time.time() - self.request["began"], now
        elif work:
            self.work, self.seconds = self.work + int(work), self.seconds + now - self.last
            if now - self.round_began >= self.request["seconds"]:
                self.rates.append(self.work / self.seconds)
                self.work, self.seconds, self.round_began = 0, 0.0, now
        if len(self.rates) > self.request["rounds"]:
            self._finish()
        self.last = time.perf_counter()

    def _finish(self):
        result = {
            "rates": self.rates[1:],  # the first round warms the caches
            "start_up": self.start_up,
            "peak_bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
            "versions": {name: importlib.metadata.version(name) for name in self.packages},
        }
        print("\n" + json.dumps(result), flush=True)
        sys.exit()


def serve(jobs, packages):
    """Run the job that the command line asks for, and print its figures with the versions of `packages`."""
    request = json.loads(sys.argv[1])
    job = {job.__name__: job for job in jobs}[request["job"]]
    job(Clock(request, packages).tick, **request["arguments"])


def one_world(tick, env):
    """PettingZoo's parallel API, with resets, and with random actions drawn beforehand."""
    env.reset(seed=0)
    spaces = {agent: env.action_space(agent) for agent in env.agents}
    for seed, space in enumerate(spaces.values()):
        space.seed(seed)
    script = itertools.cycle([{agent: space.sample() for agent, space in spaces.items()} for _ in range(500)])
    while True:
        for actions in itertools.islice(script, EPISODE):
            env.step(actions)
            if not env.agents:
                env.reset()
        tick(EPISODE)


def mpe2_env(task):
    return importlib.import_module(f"mpe2.{task}_{_SCENARIOS[task]}").parallel_env()


def mpe2(tick, task):
    one_world(tick, mpe2_env(task))
