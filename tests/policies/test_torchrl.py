import functools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from masa import make_marl_env
from masa.core.identity import Identity
from masa.policies import from_torchrl
from masa.wrappers import IterativePerturbation, ObservationSearch
from tests.policies.examples import Masked, Paid, rows, shaken

envs = pytest.importorskip("torchrl.envs")
modules = pytest.importorskip("torchrl.modules")
tensordict = pytest.importorskip("tensordict.nn")

VECTOR, PICTURE = spaces.Box(-1, 1, (4,)), spaces.Box(0, 255, (2, 2, 1), np.uint8)
CHOICE, THROTTLE = spaces.Discrete(3), spaces.Box(0, 10, (2,))
SEEN, ACTION = ("team", "observation"), ("team", "action")


def team(*names):
    return [("team", name) for name in names]


def wrapped(make, *transforms, **options):
    source = make()
    source.reset = functools.partial(lambda reset, seed=0, **_: reset(seed or 0), source.reset)
    source._report = functools.partial(without_labels, source._report)
    env = envs.PettingZooWrapper(source, group_map={"team": ["ann", "bob"]}, **options)
    return envs.TransformedEnv(env, envs.Compose(*transforms))


def without_labels(report):
    observations, infos = report()
    return observations, {agent: {k: v for k, v in info.items() if k != "labels"} for agent, info in infos.items()}


def body(outputs, out_keys, in_key=SEEN, shared=False, centralized=False):
    torch.manual_seed(0)
    net = modules.MultiAgentMLP(4, outputs, 2, centralized=centralized, share_params=shared, depth=1, num_cells=8)
    for name, weight in shaken(net).named_parameters():
        weight.data *= 0.1 if "bias" in name else 1
    net = nn.Sequential(net, *[modules.NormalParamExtractor()] * (len(out_keys) == 2))
    return tensordict.TensorDictModule(net, [in_key], out_keys)


def categorical(module, kind=torch.distributions.Categorical, **keys):
    keys = {"logits": ("team", "logits"), **keys}
    return modules.ProbabilisticActor(module, in_keys=keys, out_keys=[ACTION], distribution_class=kind)


def normalised():
    env = wrapped(make := functools.partial(Paid, VECTOR, THROTTLE), envs.ObservationNorm(0.4, 3.0, [SEEN]))
    actor = modules.ProbabilisticActor(
        body(4, team("loc", "scale"), centralized=True),
        in_keys=team("loc", "scale"),
        out_keys=[ACTION],
        distribution_class=modules.TanhNormal,
        distribution_kwargs={"low": 0, "high": 10},
    )
    return actor, env, make


def running_statistics():
    env = wrapped(make := functools.partial(Paid, VECTOR), envs.VecNormV2([SEEN], decay=0.9))
    env.rollout(3)
    env.transform[0].freeze()
    return categorical(body(3, team("logits"), shared=True)), env, make


def pictures():
    steps = envs.ToTensorImage(in_keys=[SEEN]), envs.FlattenObservation(-3, -1, [SEEN])
    env = wrapped(make := functools.partial(Paid, PICTURE), *steps, envs.ObservationNorm(-4.0, 8.0, [SEEN]))
    return categorical(body(3, team("logits"))), env, make


def one_hot_values():
    env = wrapped(make := functools.partial(Paid, VECTOR), categorical_actions=False)
    keys = team("action", "action_value", "chosen")
    head = modules.QValueModule("one_hot", ("team", "action_value"), out_keys=keys)
    return tensordict.TensorDictSequential(body(3, team("action_value")), head), env, make


def masked():
    env = wrapped(make := functools.partial(Masked, VECTOR), use_mask=True)
    return categorical(body(3, team("logits")), modules.MaskedCategorical, mask=("team", "action_mask")), env, make


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(4, 4)

    def forward(self, obs, hidden):
        hidden = self.cell(obs.reshape(-1, 4), hidden.reshape(-1, 4)).reshape(obs.shape)
        return hidden, hidden


def primed():
    from torchrl.data import Unbounded

    primer = envs.TensorDictPrimer({("team", "h"): Unbounded((2, 4))}, default_value=0.5, reset_key="_reset")
    env = wrapped(make := functools.partial(Paid, VECTOR, spaces.Box(-99, 99, (2,)), length=5), primer)
    cell = tensordict.TensorDictModule(
        shaken(Remembering()), team("observation", "h"), [*team("x"), ("next", "team", "h")]
    )
    return tensordict.TensorDictSequential(cell, body(2, [ACTION], ("team", "x"))), env, make


def with_library_cell(kind):
    joint = tensordict.TensorDictModule(lambda obs: obs.flatten(-2), [SEEN], ["joint"])
    cell = shaken(getattr(modules, kind)(input_size=8, hidden_size=8, num_layers=2, in_key="joint", out_key="mixed"))
    apart = tensordict.TensorDictModule(lambda x: 4 * x.unflatten(-1, (2, 4)), ["mixed"], team("x"))
    head = tensordict.TensorDictSequential(joint, cell, apart, body(2, [ACTION], ("team", "x")))
    make = functools.partial(Paid, VECTOR, spaces.Box(-99, 99, (2,)), length=5)
    primer = cell.make_tensordict_primer()
    primer.reset_key = "_reset"
    return head, wrapped(make, envs.InitTracker(), primer), make


SETUPS = {each.__name__: each for each in (normalised, running_statistics, pictures, one_hot_values, masked, primed)}
SETUPS |= {kind: functools.partial(with_library_cell, kind) for kind in ("GRUModule", "LSTMModule")}


def own_returns(actor, env, seeds):
    with torch.no_grad(), envs.set_exploration_type(envs.ExplorationType.DETERMINISTIC):
        rollouts = [env.rollout(9, actor, auto_reset=False, tensordict=env.reset(seed=int(seed))) for seed in seeds]
    returns = [float(each["next", "team", "reward"][:, 0].sum()) for each in rollouts]
    assert len(set(returns)) > 2
    return pytest.approx(returns, rel=1e-4)


@pytest.mark.parametrize("name", SETUPS)
def test_a_policy_plays_as_in_torchrls_own_rollout_and_has_gradients(name):
    actor, env, make = SETUPS[name]()
    policy = from_torchrl(actor, env)
    found = rows(policy, make, num_envs=4)
    assert found["ann_return"].tolist() == own_returns(actor, env, found["seed"])
    epsilon = 90.5 if name == "pictures" else 1.0
    assert not rows(policy, IterativePerturbation(make, epsilon=epsilon, iterations=2), 4).equals(found[:4])


def test_transforms_that_are_not_followed_are_refused():
    class Hidden(envs.Transform):
        def _step(self, before, after):
            return after.set(SEEN, -after[SEEN])

    actor, _, make = normalised()
    with pytest.raises(ValueError, match=r"does not act as its source.*At step 1"):
        rows(from_torchrl(actor, wrapped(make, Hidden())), make)
    make = functools.partial(Paid, spaces.Box(-1, 1, (2,)), THROTTLE)
    with pytest.raises(ValueError, match="CatFrames cannot be applied"):
        rows(from_torchrl(actor, wrapped(make, envs.CatFrames(2, -1, [SEEN], reset_key="_reset"))), make)


def test_a_policy_is_known_by_its_weights_and_its_transforms():
    setups = [normalised() for _ in range(4)]
    next(setups[2][0].parameters()).data += 1e-3
    setups[3][1].transform[0].loc += 1e-3
    policies = [from_torchrl(actor, env) for actor, env, _ in setups]
    rows(policies[1], setups[1][2])
    identities = [Identity({"policy": each}) for each in policies]
    assert [each.unknown for each in identities] == [{}] * 4
    assert [each.digest == identities[0].digest for each in identities] == [True, True, False, False]


@pytest.mark.parametrize(("algorithm", "model"), [("Mappo", "Gru"), ("Qmix", "Lstm"), ("Maddpg", "Mlp")])
def test_an_experiment_of_benchmarl_is_checked_and_searched(tmp_path, algorithm, model):
    pytest.importorskip("vmas")
    benchmarl = pytest.importorskip("benchmarl")
    config = benchmarl.experiment.ExperimentConfig.get_from_yaml()
    config.loggers, config.create_json, config.save_folder, config.off_policy_memory_size = [], False, tmp_path, 6000
    experiment = benchmarl.experiment.Experiment(
        task=benchmarl.environments.VmasTask.NAVIGATION.get_from_yaml(),
        algorithm_config=getattr(benchmarl.algorithms, f"{algorithm}Config").get_from_yaml(),
        model_config=getattr(benchmarl.models, f"{model}Config").get_from_yaml(),
        critic_model_config=benchmarl.models.MlpConfig.get_from_yaml(),
        seed=0,
        config=config,
    )
    arguments = experiment.task.config | {"max_steps": 5, "continuous_actions": experiment.continuous_actions}
    env = make_marl_env("vmas/navigation", env_kwargs=arguments, label_fn=lambda obs: set())
    policy = from_torchrl(experiment)
    before, again = (Identity({"policy": each}) for each in (policy, from_torchrl(experiment)))
    next(experiment.policy.parameters()).data += 1e-3
    assert not before.unknown
    assert before.digest == again.digest != Identity({"policy": from_torchrl(experiment)}).digest
    attacked = ObservationSearch(env, policy, 1.0, objective="reward", effort=40)
    assert not attacked.is_alone
    assert rows(policy, attacked, 4)["agent_0_return"].mean() < rows(policy, env, 4)["agent_0_return"].mean()


def test_mistakes_are_named():
    actor, env, make = one_hot_values()
    for attempt, message in [
        (lambda: rows(actor, make), r"from_torchrl\(policy, env\)"),
        (lambda: from_torchrl(actor), "needs the multi-agent TorchRL environment"),
        (lambda: from_torchrl(nn.Linear(1, 1), env), "needs a TensorDictModule"),
        (lambda: from_torchrl(actor, env, sampled=True), "needs a ProbabilisticActor"),
        (lambda: rows(from_torchrl(actor, env), make_marl_env("simple_spread")), "is for the agents"),
        (lambda: rows(from_torchrl(actor, env), Paid(VECTOR, THROTTLE)), "trained for discrete"),
        (lambda: rows(from_torchrl(*normalised()[:2]), Paid(VECTOR, CHOICE)), "trained for continuous"),
        (lambda: rows(from_torchrl(actor, env), Paid), r"of shape \[2, 4\]"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            attempt()


def test_a_primer_that_is_tied_to_a_batch_is_named():
    pytest.importorskip("vmas")
    from torchrl.data import Unbounded

    primer = envs.TensorDictPrimer({("agents", "last"): Unbounded((2, 3, 2))}, expand_specs=False)
    env = envs.TransformedEnv(envs.VmasEnv("balance", num_envs=2), primer)
    with pytest.raises(ValueError, match=r"TensorDictPrimer include the environment's batch, \[2\]"):
        from_torchrl(body(2, [ACTION]), env)
