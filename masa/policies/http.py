"""A policy that runs behind a URL."""

import functools
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import urllib3
from pydantic_core import to_json

from masa.core.batched import BatchedEnv
from masa.core.checks import count, number, suggests_keywords
from masa.core.choosing import is_legal
from masa.core.draws import Draws
from masa.core.space_json import check_same_spaces, layout_from_json
from masa.policies.base import Policy
from masa.policies.protocol import Description, M, Reply, parse

_PASSING_FAULTS = (429, 502, 503, 504)


@functools.cache
def _connections(process: int) -> urllib3.PoolManager:
    """Return this process's connections. A fork must not share them, and a policy that held them would not pickle."""
    return urllib3.PoolManager()


class HttpPolicy(Policy):
    """A black-box policy that asks a server for its actions. docs/http.md has the protocol.

    Requests go straight to `url`: no proxy is used and no redirect is followed.

    Args:
        url: Such as `http://127.0.0.1:8000`. It is first contacted when the policy is used.
        timeout: Seconds to wait for a connection, and for each part of a reply.
        retries: Further attempts after a failed connection, a time-out, or the status 429, 502, 503 or 504.
    """

    is_served = True

    @suggests_keywords
    def __init__(self, url: str, *, timeout: float = 30, retries: int = 2) -> None:
        try:
            parts = urllib3.util.parse_url(url if isinstance(url, str) else "")
        except ValueError:
            parts = urllib3.util.Url()
        if parts.auth:
            raise ValueError(f"The url of {parts.host} holds a login, which HttpPolicy does not send. Leave it out.")
        if parts.scheme not in ("http", "https") or not parts.host:
            raise ValueError(f"url must look like 'http://127.0.0.1:8000', not {url!r}.")
        self.url, self.timeout = url, number("timeout", timeout, 0.001, 86_400)
        self.retries = count("retries", retries, 0, 100)

    def __repr__(self) -> str:
        return f"HttpPolicy({self.url!r})"

    @property
    def sampled(self) -> bool | None:  # type: ignore[override]
        """What the server says now, since it may have been restarted with another policy."""
        return self._exchange(Description).sampled

    def bind(self, env: BatchedEnv, agents: Sequence[Any]) -> None:
        super().bind(env, agents)
        served = self._exchange(Description)
        if served.agents is not None and (missing := [agent for agent in agents if str(agent) not in served.agents]):
            raise ValueError(
                f"{self.url} acts for {served.agents}, and not for {missing}. Use the environment that its policy was "
                "made for, or give other agents their own policy in a dict."
            )
        if served.spaces is not None:
            try:
                check_same_spaces(layout_from_json(served.spaces), env.layout, agents)
            except ValueError as error:
                raise ValueError(f"{self.url} cannot play here. {error}") from error
        self._limit = served.max_request_bytes

    def initial_memory(self, worlds: int) -> np.ndarray:
        """Whatever JSON the server last sent for each world."""
        return np.full(worlds, None, object)

    def act_for(
        self, alive: np.ndarray, obs: np.ndarray, legal: np.ndarray, memory: np.ndarray, key: Draws
    ) -> tuple[np.ndarray, np.ndarray]:
        if not np.isfinite(obs).all():
            agent = self.layout.agents[np.argwhere(~np.isfinite(obs))[0, 1]]
            raise ValueError(f"The observation of {agent!r} holds NaN or infinity, which cannot be sent to {self.url}.")
        actions = np.zeros((len(obs), *self.layout.choices.shape), self.layout.action_dtype)
        following = self.initial_memory(len(obs))
        seeds, steps, stream = key.origin
        pending = [np.arange(len(obs))] if len(obs) else []
        while pending:
            rows = pending.pop()
            common = {"memory": memory[rows].tolist(), "seeds": seeds[rows].tolist(), "steps": steps[rows].tolist()}
            body = to_json({**self._request(obs[rows], legal[rows], alive[rows]), **common, "stream": stream})
            if len(body) > self._limit:
                pending += self._split(rows, len(body))
                continue
            reply = self._exchange(Reply, body)
            try:
                actions[rows] = self._actions(reply, legal[rows], alive[rows])
                following[rows] = self._memory(reply, memory[rows])
            except ValueError as error:
                raise self._bad_reply(error) from error
        return actions, following

    def _request(self, obs: np.ndarray, legal: np.ndarray, alive: np.ndarray) -> dict[str, Any]:
        layout = self.layout
        names = list(enumerate(map(str, layout.agents)))
        return {
            "protocol": 1,
            "agents": [str(agent) for agent in self.agents],
            "observations": {name: obs[:, a, : layout.observations[a].size].tolist() for a, name in names},
            "masks": {name: legal[:, a, layout.all_legal[a]].tolist() for a, name in names},
            "alive": {name: alive[:, a].tolist() for a, name in names},
        }

    def _split(self, rows: np.ndarray, size: int) -> list[np.ndarray]:
        if len(rows) == 1:
            raise ValueError(
                f"A request for one world takes {size:,} bytes, and {self.url} accepts {self._limit:,}. Raise the "
                "server's max_request_bytes."
            )
        # A tenth to spare, since worlds differ in their number of digits.
        return np.array_split(rows, min(math.ceil(1.1 * size / self._limit), len(rows)))

    def _actions(self, reply: Reply, legal: np.ndarray, alive: np.ndarray) -> np.ndarray:
        layout, acting = self.layout, alive & self.layout.mask_of(self.agents)
        actions = np.zeros((len(alive), *layout.choices.shape), layout.action_dtype)
        for a in np.flatnonzero(acting.any(axis=0)):
            codec = layout.actions[a]
            given = reply.actions.get(str(codec.agent), [])
            if len(given) != len(alive):
                raise ValueError(f"It has {len(given)} actions for {codec.agent!r} in place of {len(alive)}.")
            for w in np.flatnonzero(acting[:, a]).tolist():
                codec.encode(np.array(given[w]) if _is_vector(given[w]) else given[w], actions[w, a])
        faults = {
            "outside its bounds": (layout.clipped(actions) != actions).any(axis=2),
            "illegal under its mask": ~is_legal(actions, legal, layout.choices),
        }
        for fault, where in faults.items():
            for w, a in np.argwhere(where & acting):
                agent = layout.agents[a]
                raise ValueError(f"The action {reply.actions[str(agent)][w]} of {agent!r} is {fault}.")
        return actions

    def _memory(self, reply: Reply, sent: np.ndarray) -> np.ndarray:
        if reply.memory is None and any(each is not None for each in sent):
            raise ValueError("It has no memory, though earlier replies in these episodes had.")
        memory = [None] * len(sent) if reply.memory is None else reply.memory
        if len(memory) != len(sent):
            raise ValueError(f"It has {len(memory)} entries of memory in place of {len(sent)}.")
        return np.fromiter(memory, object, len(memory))

    def _exchange(self, kind: type[M], body: bytes | None = None) -> M:
        # Repeating a POST is safe because servers keep no state.
        retry = urllib3.Retry(
            self.retries,
            allowed_methods=None,
            status_forcelist=_PASSING_FAULTS,
            backoff_factor=0.2,
            backoff_max=5,
            raise_on_status=False,
            respect_retry_after_header=False,
        )
        try:
            response = _connections(os.getpid()).request(
                "GET" if body is None else "POST",
                self.url,
                body=body,
                headers={"Content-Type": "application/json"},
                timeout=self.timeout,
                retries=retry,
                redirect=False,
            )
        except urllib3.exceptions.HTTPError as error:
            raise RuntimeError(
                f"{self.url} did not answer (timeout={self.timeout:g}, retries={self.retries}): "
                f"{getattr(error, 'reason', error)}. Check that the server is running, or raise timeout."
            ) from error
        if response.status != 200:
            target = response.get_redirect_location()
            cause = (
                f"it redirects to {target}, which is not followed"
                if target
                else response.data[:500].decode(errors="replace")
            )
            raise RuntimeError(f"{self.url} answered with status {response.status}: {cause}")
        try:
            return parse(kind, response.data)
        except ValueError as error:
            raise self._bad_reply(error) from error

    def _bad_reply(self, cause: ValueError) -> ValueError:
        return ValueError(f"{self.url} gave a bad reply. {cause} The server must follow version 1 of the protocol.")


def _is_vector(action: Any) -> bool:
    """Whether an action can go to the codec as an array, which it checks several times faster than a list."""
    return type(action) is list and all(type(value) is float for value in action)
