"""ONNX files as policies. They are run by ONNX Runtime, which gives no gradients."""

import functools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from masa.core.actions import ActionCodec
from masa.core.batched import BatchedEnv
from masa.core.checks import one_of, suggests_keywords
from masa.core.draws import Draws
from masa.core.files import Location
from masa.policies.calling import as_arrays, map_parts
from masa.policies.modules import TorchPolicy
from masa.policies.reference import Reference

_ADVICE = "The file acts otherwise on one observation than on a batch. Export it without sampling or batch statistics."
_MASKS = ("action_mask", "action_masks")
_RECURRENT = re.compile(r"[hc]x?\d*$|.*(state|hidden|cell|memory|recurrent|rnn|lstm|gru)")
_TYPES = {"float": "float32", "double": "float64"}


@suggests_keywords
def from_onnx(
    path: Location,
    *,
    preprocess: Callable[[Any], Any] | None = None,
    output: str | None = None,
    postprocess: Callable[[np.ndarray], np.ndarray] | None = None,
    state: Mapping[str, str] | None = None,
    mask: str | None = None,
    sampled: bool = False,
    reference: Callable[..., Any] | None = None,
) -> TorchPolicy:
    """An ONNX file that maps one agent's observations to its actions, or to a score for each option, as a policy.

    Args:
        preprocess: What the file leaves out before it, such as a normaliser. It maps arrays [N, ...], in the form of
            the observation space, to the file's input, or to a dict of its inputs by name.
        output: The output to act on, if several could be.
        postprocess: What the file leaves out after it. It maps that output to actions in their own units, or scores.
        state: Each recurrent input, with the output that gives its next value. By default, those with the usual
            names are paired.
        mask: The input that takes the action mask, unless it is named `action_mask` or `action_masks`.
        sampled: Sample discrete actions from the softmax of the scores, in place of taking the best.
        reference: As for `TorchPolicy`; for example, the model that the file was exported from.
    """
    try:
        import onnx
        import onnxruntime  # noqa: F401
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError('ONNX files need: pip install "masa-marl[onnx]"', name=error.name) from error
    path = Path(path).expanduser()
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        beside = {each.value for x in model.graph.initializer for each in x.external_data if each.key == "location"}
        onnx.load_external_data_for_model(model, str(path.parent))
        # Dynamic quantisation takes its scale from the whole batch, so each world would sway the others.
        is_quantised = any(node.op_type.startswith("DynamicQuantize") for node in model.graph.node)
        _session(content := model.SerializeToString())
    except Exception as error:
        raise ValueError(f"{path} cannot be read as an ONNX file: {error}") from error
    graph = _Graph(content, is_quantised, preprocess, output, postprocess, state, mask)
    policy = OnnxPolicy(graph, sampled=sampled, memory_size=sum(graph.state_sizes), reference=reference)
    policy.files_read = [str(path), *(str(path.parent / name) for name in sorted(beside))]
    return policy


@functools.lru_cache(maxsize=64)
def _session(content: bytes) -> Any:
    """Kept apart from the policy, which can then be copied and pickled."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the environment needs the cores next
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _stem(name: str) -> str:
    """What `h_in` and `h_out`, `h0` and `hn`, or `state` and `next_state` have in common."""
    return re.sub(
        r"(?<![a-z])(in|out|input|output|next|new|prev)(?![a-z])|(?<=^[hc])_?[0n]$|[^a-z0-9]", "", name.lower()
    )


class _Port:
    """An input of the file: its type, the shape of one row, and the axis along which rows lie, if it has one."""

    def __init__(self, node: Any) -> None:
        kind = node.type.removeprefix("tensor(").removesuffix(")")
        self.name, self.dtype, self.declared = node.name, _TYPES.get(kind, kind), list(node.shape)
        free = [axis for axis, size in enumerate(node.shape) if not isinstance(size, int)]
        self.axis = next((axis for axis in free if "batch" in str(node.shape[axis])), free[0] if free else None)
        self.shape = [1 if axis in free else size for axis, size in enumerate(node.shape) if axis != self.axis]

    def filled(self, values: np.ndarray) -> np.ndarray:
        """Rows [N, ...] as this input. Only axes of length 1, flattening and an image's channels may differ."""
        given, wanted = ([size for size in shape if size != 1] for shape in (values.shape[1:], self.shape))
        if given != wanted and len(given) == 3 and [given[2], *given[:2]] == wanted:
            values = np.moveaxis(values, -1, 1)
        elif given != wanted and [math.prod(given)] != wanted:
            raise ValueError(
                f"The file's input {self.name!r} has the shape {self.declared}, which does not fit rows of shape "
                f"{values.shape[1:]}. Export it with a batch of one or of any size, or give preprocess=."
            )
        if np.dtype(self.dtype).kind in "iu":  # an attacked pixel is not a whole number
            values = np.rint(values).clip(np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        rows = values.astype(self.dtype).reshape(-1, *self.shape)
        return rows[0] if self.axis is None else np.moveaxis(rows, 0, self.axis)


class _Graph:
    """A file, and what each of its inputs and outputs is for."""

    def __init__(
        self,
        content: bytes,
        by_rows: bool,
        preprocess: Any,
        output: str | None,
        postprocess: Any,
        state: Any,
        mask: Any,
    ) -> None:
        self.content, self.preprocess, self.postprocess = content, preprocess, postprocess
        self.ports = {node.name: _Port(node) for node in _session(content).get_inputs()}
        self.outputs = [node.name for node in _session(content).get_outputs()]
        self.by_rows = by_rows or any(port.axis is None for port in self.ports.values())
        if state is None:
            stems = {_stem(name): name for name in self.outputs if _RECURRENT.match(_stem(name))}
            state = {name: stems[_stem(name)] for name in list(self.ports)[1:] if _stem(name) in stems}
        self.masks = [one_of("input", mask, self.ports)] if mask else [name for name in _MASKS if name in self.ports]
        self.state = {one_of("input", a, self.ports): one_of("output", b, self.outputs) for a, b in state.items()}
        self.state_sizes = [math.prod(self.ports[name].shape) for name in self.state]
        # An output that is fed back may still be the action.
        others = [x for x in self.outputs if not (x in self.state.values() and _RECURRENT.match(_stem(x)))]
        self.candidates = others if output is None else [one_of("output", output, self.outputs)]

    def __call__(self, obs: Any, legal: np.ndarray, memory: np.ndarray, codec: ActionCodec) -> tuple[Any, bool, Any]:
        """From observations in their own form: scores [N, O], whether masks apply to them, and the memory [N, H]."""
        obs = obs if self.preprocess is None else self.preprocess(obs)
        pieces = zip(self.state, np.split(memory, np.cumsum(self.state_sizes), axis=1), strict=False)
        inputs = {name: each.reshape(len(legal), *self.ports[name].shape) for name, each in pieces}
        results = self._run(inputs | self._other_inputs(obs, legal), len(legal))
        following = [results[name].reshape(len(legal), -1) for name in self.state.values()]
        return *self._scores(results, codec, len(legal)), np.concatenate([memory[:, :0], *following], axis=1)

    def _other_inputs(self, obs: Any, legal: np.ndarray) -> dict[str, np.ndarray]:
        """All but the recurrent ones. What the observation or `preprocess` gives by name comes before any default."""
        free = [name for name in self.ports if name not in (*self.state, *self.masks)]
        parts = (
            obs if isinstance(obs, dict) else dict(zip(free, obs if isinstance(obs, tuple) else [obs], strict=False))
        )
        if both := sorted(parts.keys() & self.state.keys()):
            raise ValueError(f"{both} is both observed and recurrent. Name only the recurrent inputs in state=.")
        if len(free) == 1 and parts.keys() - {*_MASKS, *self.masks} == {"observation"}:
            parts = parts | {free[0]: parts["observation"]}
        if missing := sorted(set(free) - parts.keys()):
            raise ValueError(
                f"Nothing fills the file's inputs {missing}. For one that takes the last value of an output, among "
                f"{self.outputs}, write state={{{missing[0]!r}: output}}. For the action mask, write mask="
                f"{missing[0]!r}. Otherwise give a preprocess= that returns a dict of the inputs. State starts at "
                "zero, so a flag that clears it can always say that the episode goes on."
            )
        parts = dict.fromkeys(self.masks, legal) | parts
        inputs = {name: np.asarray(parts[name]) for name in (*free, *self.masks)}
        for name, values in inputs.items() if self.preprocess is None else ():
            shape = values.shape[1:]
            if len(shape) == 3 and shape[0] > 1 and len({*shape, *self.ports[name].shape[-3:]}) == 1:
                raise ValueError(
                    f"The shape {shape} does not show whether the file's input {name!r} has its channels first. Give "
                    "preprocess=lambda obs: np.moveaxis(obs, -1, 1) to move them there, or preprocess=lambda obs: obs."
                )
        return inputs

    def _run(self, inputs: dict[str, np.ndarray], rows: int) -> dict[str, np.ndarray]:
        """The outputs by name, each with the rows first."""
        if self.by_rows and rows > 1:
            each = [self._run({name: x[row : row + 1] for name, x in inputs.items()}, 1) for row in range(rows)]
            return {name: np.concatenate([np.atleast_1d(x[name]) for x in each]) for name in self.outputs}
        feed = {name: self.ports[name].filled(values) for name, values in inputs.items()}
        results = dict(zip(self.outputs, _session(self.content).run(None, feed), strict=True))
        return results | {b: np.moveaxis(results[b], self.ports[a].axis or 0, 0) for a, b in self.state.items()}

    def _scores(self, results: dict[str, np.ndarray], codec: ActionCodec, rows: int) -> tuple[np.ndarray, bool]:
        width, names = sum(codec.choices) + codec.continuous, self.candidates
        if len(names) > 1:
            sizes = {name: codec.slots if results[name].dtype.kind in "iu" else width for name in names}
            # One real number may as well be a critic's value.
            fitting = [name for name in names if results[name].size == rows * sizes[name]]
            fitting = [name for name in fitting if width > 1 or results[name].dtype.kind in "iu"]
            names = [name for name in names if name.lower() in ("action", "actions")] or fitting
        if len(names) != 1:
            raise ValueError(f"Say which of the file's outputs to act on, with output=. It has {self.candidates}.")
        values = results[names[0]] if self.postprocess is None else self.postprocess(results[names[0]])
        values = np.asarray(values, float).reshape(rows, -1)
        if values.shape[1] == width:
            return values, True
        if values.shape[1] == codec.slots and not isinstance(codec.space, spaces.Dict | spaces.Tuple):
            chosen = values - np.ravel(codec.decode(np.zeros(codec.slots)))
            scores = np.concatenate([chosen[:, [m]] == np.arange(n) for m, n in enumerate(codec.choices)], axis=1)
            if (scores.sum(axis=1) == codec.slots).all():
                return np.where(scores, 0.0, -np.inf), False  # the file has chosen already
        raise ValueError(
            f"The file's output {names[0]!r} holds neither actions of {codec.space} nor {width} scores for them: "
            f"{values[0]}. Give output= or postprocess=."
        )


class _OneAtATime:
    """The file's actions as a plain loop gets them, with a run for each observation."""

    def __init__(self, policy: "OnnxPolicy") -> None:
        self.policy, self.memory = policy, dict[Any, np.ndarray]()

    def reset(self) -> None:
        self.memory.clear()

    def __call__(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> dict[Any, Any]:
        policy, actions = self.policy, {}
        for agent, obs in observations.items():
            codec, legal = policy.layout.actions[policy.layout.index[agent]], infos[agent]["action_mask"]
            memory = self.memory.get(agent, np.zeros((1, policy.memory_size)))
            batch = map_parts(lambda part: np.array([part]), obs)
            scores, is_masked, self.memory[agent] = policy.modules(batch, legal[None], memory, codec)
            if is_masked:
                scores[0, : len(legal)][~legal] = -np.inf
            *choices, values = np.split(scores[0], np.cumsum(codec.choices, dtype=int))
            actions[agent] = codec.decode(
                np.r_[[each.argmax() for each in choices], values].clip(codec.low, codec.high)
            )
        return actions


class OnnxPolicy(TorchPolicy):
    """What `from_onnx` gives."""

    files_read: Sequence[str] = ()

    @property
    def described_as(self) -> Any:
        return self.modules, self.sampled, self._reference

    def white_box(self, env: BatchedEnv, agents: Sequence[Any]) -> Any:
        return None

    def act_for(
        self, alive: np.ndarray, obs: np.ndarray, legal: np.ndarray, memory: Any, key: Draws
    ) -> tuple[np.ndarray, Any]:
        self._legal = legal
        return super().act_for(alive, obs, legal, memory, key)

    def _caller_for(self, agent: Any) -> Any:
        return functools.partial(self._call, self.layout.index[agent])

    def _call(self, a: int, flat: torch.Tensor, memory: torch.Tensor | None = None) -> Any:
        layout, rows = self.layout, len(flat)
        obs = as_arrays(layout.observations[a].space, flat.numpy())
        legal = self._legal[-rows:, a][:, layout.all_legal[a]]  # the last world is sometimes played alone too
        before = np.zeros((rows, 0)) if memory is None else memory.numpy()
        scores, self.applies_masks, after = self.modules(obs, legal, before, layout.actions[a])
        return torch.from_numpy(scores) if memory is None else (torch.from_numpy(scores), torch.from_numpy(after))

    def _references(self) -> list[Reference]:
        alone = Reference(_OneAtATime(self), _ADVICE)
        alone.reset = alone.reset if self.memory_size else None  # so that any world can be compared
        return [alone, *super()._references()]
