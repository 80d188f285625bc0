"""The one network that every actor and critic is made of."""

import contextlib
import math
from collections.abc import Iterator
from typing import Annotated, Literal

import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn
from torch.nn import functional

Activation = Literal["relu", "leaky_relu", "selu", "sigmoid", "tanh"]
ACTIVATIONS = {
    "relu": torch.relu_,
    "leaky_relu": functional.leaky_relu_,
    "selu": torch.selu_,
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
}
MOST_DEVIATIONS = 10


class Architecture(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    hidden: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field((64, 64), min_length=1, max_length=16)
    """The width of each hidden layer."""
    activation: Activation = "tanh"
    """After each hidden layer."""
    initialisation: Literal["orthogonal", "xavier"] = "orthogonal"
    """Of the weights."""
    recurrent: bool = False
    """Add a GRU after the hidden layers."""
    input_normalisation: Literal["running", "layer", "none"] = "running"
    """Standardise each input over the training run, each observation over its own entries, or neither."""
    share_parameters: bool = True
    """Team-mates with equal spaces use one network."""
    agent_ids: bool = True
    """A shared network is told which agent it acts for."""


@contextlib.contextmanager
def torch_on_one_thread(wanted: bool = True) -> Iterator[None]:
    """Limit torch to one thread in the block, since its idle threads would spin on the cores that kernels need."""
    threads = torch.get_num_threads()
    if not wanted or threads == 1:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class Moments(nn.Module):
    """The running mean and scale of each of `size` values, kept apart for `groups` groups."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    scale: Tensor

    def __init__(self, groups: int, size: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros(groups, 1, 1, dtype=torch.float32))
        self.register_buffer("mean", self.count.new_zeros(groups, 1, size))
        self.register_buffer("variance", self.count.new_zeros(groups, 1, size))
        self.register_buffer("scale", self.count.new_ones(groups, 1, size))

    @torch.no_grad()
    def update(self, values: Tensor, weights: Tensor | None = None, keep: float = 1.0) -> None:
        """Take in values [G, N, size] with weights [G, N, 1], after discounting what came before by `keep`."""
        weights = torch.ones_like(values[..., :1]) if weights is None else weights
        added = weights.sum(1, keepdim=True)
        shares = (weights / added.clamp(min=1e-9)).mT
        # Measured from one real row, a constant input has a variance of exactly zero.
        origin = values.gather(1, weights.argmax(1, keepdim=True).expand_as(self.mean))
        offsets = values - origin
        mean = shares @ offsets
        variance = shares @ offsets.sub_(mean).square_()
        self.count.mul_(keep).add_(added)
        share, shift = added / self.count.clamp(min=1e-9), origin + mean - self.mean
        self.variance.copy_((1 - share) * (self.variance + share * shift.square()) + share * variance)
        self.mean.add_(share * shift)
        # An input that has never varied is ignored: its weights are untrained, and noise on it would pass straight in.
        self.scale.copy_(torch.where(self.variance > 0, (self.variance + 1e-8).rsqrt(), 0))


def first_weights(groups: int, rows: int, columns: int, gain: float, kind: str, generator: torch.Generator) -> Tensor:
    """[G, rows, columns] random matrices."""
    weight = torch.empty(groups, rows, columns, dtype=torch.float32)
    with torch_on_one_thread():  # the QR decomposition rounds differently on several
        for each in weight:
            (nn.init.orthogonal_ if kind == "orthogonal" else nn.init.xavier_uniform_)(each, gain, generator=generator)
    return weight


def as_floats(x: Tensor) -> Tensor:
    """Images are kept as bytes until a network reads them."""
    return x.float() if x.dtype == torch.uint8 else x


class _Linear(nn.Module):
    """G linear maps at once, on [G, N, inputs]."""

    def __init__(self, groups: int, inputs: int, outputs: int, gain: float, kind: str, generator: torch.Generator):
        super().__init__()
        weight = first_weights(groups, inputs, outputs, gain, kind, generator)
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(weight.new_zeros(groups, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        rows, outputs = x.shape[1], self.weight.shape[2]
        if not torch.is_inference_mode_enabled() or (rows >= 4 and outputs % 8 == 0):
            return torch.baddbmm(self.bias, x, self.weight)
        # MKL rounds very short or narrow products differently, and an action must not depend on the batch it is in.
        bias, weight = (functional.pad(each, (0, -outputs % 8)) for each in (self.bias, self.weight))
        x = functional.pad(x, (0, 0, 0, 4 - rows)) if rows < 4 else x
        return torch.baddbmm(bias, x, weight)[:, :rows, :outputs].contiguous()


class Network(nn.Module):
    """A multi-layer perceptron, with a GRU if asked, for each of n members or shared by them all.

    Tensors are [n, L, B, features]: members, steps in order, and sequences.
    """

    is_compiled = learns_in_kernels = False
    """Whether kernels do nearly all of the work, and torch little: always, and at least in an update."""

    def __init__(
        self,
        members: int,
        inputs: int,
        outputs: int,
        shape: Architecture,
        generator: torch.Generator,
        gain: float = 1,
        features: int | None = None,
    ) -> None:
        super().__init__()
        features = inputs if features is None else features
        self.shape, self.members = shape, members
        self.groups = 1 if shape.share_parameters else members
        self.memory_size = shape.hidden[-1] if shape.recurrent else 0
        self._ids = members if shape.agent_ids and self.groups < members else 0
        self.moments = Moments(self.groups, inputs)

        def linear(inputs: int, outputs: int, gain: float) -> _Linear:
            return _Linear(self.groups, inputs, outputs, gain, shape.initialisation, generator)

        widths = (features + self._ids, *shape.hidden)
        hidden_gain = math.sqrt(2) if "relu" in shape.activation else 1.0
        self.layers = nn.ModuleList(linear(widths[i], widths[i + 1], hidden_gain) for i in range(len(shape.hidden)))
        # Agents start out alike, and come to differ only where that pays.
        self.layers[0].get_parameter("weight").data[:, features:] = 0
        if shape.recurrent:
            self.from_input, self.from_memory = (linear(widths[-1], 3 * widths[-1], 1) for _ in range(2))
        self.head = linear(widths[-1], outputs, gain)

    def _grouped(self, x: Tensor) -> Tensor:
        return x.reshape(self.groups, x.shape[:-1].numel() // self.groups, x.shape[-1])

    def observe(self, x: Tensor, valid: Tensor | None = None) -> None:
        """Update the input statistics with raw inputs, where `valid` [n, L, B]."""
        if self.shape.input_normalisation == "running":
            weights = None if valid is None else self._grouped(valid[..., None].float())
            self.moments.update(self._grouped(as_floats(x)), weights)

    def prepare(self, x: Tensor) -> Tensor:
        """Raw inputs, normalised."""
        x = as_floats(x)
        if self.shape.input_normalisation == "running":
            x = (
                (x - self.moments.mean[:, None])
                .mul_(self.moments.scale[:, None])
                .clamp_(-MOST_DEVIATIONS, MOST_DEVIATIONS)
            )
        elif self.shape.input_normalisation == "layer":
            x = functional.layer_norm(x, x.shape[-1:])
        return x

    def features(self, x: Tensor) -> Tensor:
        """What the layers take, from normalised inputs."""
        return x

    def forward(
        self, x: Tensor, memory: Tensor | None = None, starts: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Outputs from raw inputs, and the last memory [n, B, H]. Memory is cleared where `starts` [L, B]."""
        batch, hidden = x.shape[:-1], self._hidden(x)
        if self.memory_size:
            assert memory is not None
            sequence = self._recur(hidden.reshape(*batch, -1), memory, starts)
            # The skip connection lets a recurrent network start out as well as a feed-forward one.
            hidden, memory = hidden + self._grouped(sequence), sequence[:, -1]
        return self.head(hidden).reshape(*batch, -1), memory

    def _hidden(self, x: Tensor) -> Tensor:
        x = self.features(self.prepare(x))
        if self._ids:
            ids = torch.eye(self._ids, dtype=x.dtype, device=x.device)[:, None, None]
            x = torch.cat([x, ids.expand(*x.shape[:-1], -1)], dim=-1)
        hidden = self._grouped(x)
        for layer in self.layers:
            hidden = ACTIVATIONS[self.shape.activation](layer(hidden))
        return hidden

    def _recur(self, x: Tensor, memory: Tensor, starts: Tensor | None) -> Tensor:
        """The GRU of Cho et al. (2014), written out because torch's cannot batch over unshared members."""
        size, sequence = self.memory_size, []
        for step, gates in enumerate(self.from_input(self._grouped(x)).reshape(*x.shape[:-1], -1).unbind(1)):
            if starts is not None:
                memory = memory * ~starts[step, :, None]
            x_gates, x_new = gates.split([2 * size, size], dim=-1)
            h_gates, h_new = self.from_memory(self._grouped(memory)).reshape_as(gates).split([2 * size, size], dim=-1)
            reset, keep = torch.sigmoid(x_gates + h_gates).chunk(2, dim=-1)
            memory = torch.lerp(torch.tanh(x_new + reset * h_new), memory, keep)
            sequence.append(memory)
        return torch.stack(sequence, dim=1)
