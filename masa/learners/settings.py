"""Every hyper-parameter, with its limits and its default."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field, ValidationError

from masa.policies.networks import Activation, Architecture
from masa.wrappers.threats import Threat, threats_from

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1, le=10**9)]
Lookahead = Annotated[int, Field(ge=1, le=1000)]

_ADDITIONS = {"against": None, "convolutional": False, "twin_critics": False, "central_baseline": False}
"""The settings that earlier releases lacked, each with the value that stands for how they trained."""


def _one_threat(given: Any) -> dict[str, Any] | None:
    """A `Threat`, or a dict of its strength by kind and any `scale`, as the latter."""
    if given is None:
        return None
    scale = given.get("scale") if isinstance(given, Mapping) else None
    threat, *others = threats_from({k: v for k, v in given.items() if k != "scale"} if scale is not None else given)
    if others or threat.kind != "observation":
        raise ValueError("only an observation threat can be trained against; meet the others with a shield")
    if threat.strengths is None or len(threat.strengths) != 1 or not threat.strengths[0]:
        raise ValueError("give one strength above 0, as in {'observation': 0.1}")
    scale = threat.scale if scale is None else Threat(threat.kind, scale=scale).scale
    return {"observation": threat.strengths[0]} | ({} if scale is None else {"scale": scale})


class Settings(Architecture):
    learning_rate: Positive = 8e-3
    """Adam's, for the actors."""
    critic_learning_rate: Positive | None = None
    """For critics and mixers; by default the same."""
    learning_rate_decay: bool = True
    """Both rates fall linearly to 0 over the run."""
    discount: Share = 0.97
    """Of future rewards."""
    max_gradient_norm: Positive = 10.0
    """Longer gradients are scaled down to this."""
    value_normalisation: bool = True
    """Values are learned in units of the returns' own scale."""
    team_reward: bool = True
    """Learn from the team's mean reward, which is the return that is reported, in place of each agent's own."""
    sequence_length: Count = 16
    """The steps that gradients flow back through in a recurrent network."""
    convolutional: bool = True
    """Images in observations and in the state pass through convolutions, and are not read as plain vectors."""

    @property
    def architecture(self) -> Architecture:
        return Architecture(**self.model_dump(include=set(Architecture.model_fields)))

    @property
    def record(self) -> dict[str, Any]:
        """As JSON. Later additions appear only if in use, so that runs which were stored without them still match."""
        return {name: each for name, each in self.model_dump(mode="json").items() if each or name not in _ADDITIONS}

    @classmethod
    def recorded(cls, record: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that give a `record` again, whatever the defaults have become since."""
        return {name: each for name, each in {**_ADDITIONS, **record}.items() if name in cls.model_fields}


class PPOSettings(Settings):
    gae_lambda: Share = 0.8
    """Of generalised advantage estimation; 1 gives plain returns."""
    epochs: Annotated[int, Field(ge=1, le=10_000)] = 4
    """Passes over each batch."""
    minibatches: Count = 4
    """Updates in each pass."""
    clip: Positive = 0.2
    """How far the probability ratio may move from 1 and still be rewarded."""
    entropy: NotNegative = 0.03
    """The weight of the entropy bonus."""
    initial_deviation: Positive = 0.6
    """Of sampled continuous actions, as a share of half of each one's range. It is learned from there."""


class LagrangianSettings(PPOSettings):
    limit: Literal["episodes", "mean"] = "episodes"
    """Keep each episode budget in a share of the episodes, or only keep its mean cost within the amount."""
    satisfaction: Annotated[float, Field(gt=0, le=1)] = 0.95
    """That share."""
    pid: tuple[NotNegative, NotNegative, NotNegative] = (0.3, 0.03, 0.3)
    """The proportional, integral and derivative gains of the multipliers."""
    cost_discount: Share | None = None
    """If given, actors avoid each step's cost, discounted by this, and `limit` only steers the multipliers."""
    against: Annotated[dict[str, Any] | None, BeforeValidator(_one_threat)] = None
    """A threat to train under, as its `observation` strength and any `scale`."""


class OffPolicySettings(Settings):
    activation: Activation = "relu"
    learning_rate: Positive = 4e-3
    buffer_size: Count = 50_000
    """The steps that the replay buffer holds."""
    batch_size: Count = 512
    """The steps in one update."""
    replay_ratio: Positive = 2.0
    """How many times a step is learned from, on average."""
    warmup: Share = 0.02
    """The share of the run that is played at random before learning starts."""
    n_step: Lookahead = 1
    """Rewards summed before the target bootstraps. Each further one brings in the luck of everybody's exploration."""
    target_rate: Annotated[float, Field(gt=0, le=1)] = 0.05
    """How far target networks move towards the learned ones at each update."""


class QSettings(OffPolicySettings):
    activation: Activation = "leaky_relu"
    """Plain rectifiers can die until two observations get the same values, so that a speaker says one word for both."""
    final_epsilon: Share = 0.05
    """The chance of a random action once exploration has wound down."""
    exploration: Annotated[float, Field(gt=0, le=1)] = 0.2
    """The share of the run over which that chance falls from 1."""
    boltzmann: NotNegative = 0.25
    """Other actions are drawn from a softmax of the standardised Q-values, whose temperature falls from this to 0."""
    double_q: bool = True
    """The learned network picks the next action, and the target network values it."""
    mixer_width: Annotated[int, Field(ge=1, le=4096)] = 32
    """The hidden layer of QMIX's mixer."""


class IQLSettings(QSettings):
    """An agent's own view cannot show what it has done for its team-mates, so targets wait for the rewards."""

    n_step: Lookahead = 10
    batch_size: Count = 1024
    learning_rate: Positive = 2e-3


class QMIXSettings(QSettings):
    batch_size: Count = 256


class VDNSettings(QSettings):
    boltzmann: NotNegative = 0.5
    central_baseline: bool = True
    """The baseline that is added to the Q-values in training sees the state, and not each agent's own view."""


class DDPGSettings(OffPolicySettings):
    action_noise: Positive = 0.3
    """The deviation of exploration noise, as a share of half of each continuous action's range."""
    temperature: Positive = 1.0
    """Of the Gumbel-softmax that carries gradients through discrete actions."""
    output_penalty: NotNegative = 3e-3
    """On the actors' squared raw outputs, which keeps them from saturating."""
    twin_critics: bool = False
    """Learn two critics, and take the lower of their values as the target (Fujimoto et al., 2018)."""


S = TypeVar("S", bound=Settings)


def checked_settings(kind: type[S], algorithm: str, given: Mapping[str, Any]) -> S:
    try:
        return kind(**given)
    except ValidationError as error:
        problems = []
        for each in error.errors():
            name = str(each["loc"][0])
            usual = kind.model_fields[name].default
            example = "" if usual is None else f" (an example is {usual!r})"
            problems.append(f"{name}={given[name]!r}: {each['msg'].lower()}{example}")
        raise ValueError(f"Bad setting for {algorithm}: {'; '.join(dict.fromkeys(problems))}.") from None
