"""Learning from images: where they are found, what is kept of them, and what becomes of the policy."""

import json

import numpy as np
import pytest
import torch
from gymnasium import spaces

from masa import Budget, audit, evaluate, load_policy, make_marl_env, train
from masa.adapters.foreign import as_batched
from masa.core.observations import Image, ObservationCodec
from masa.learners.buffers import Batch, Replay
from masa.learners.registry import ALGORITHMS
from masa.learners.run import Run
from masa.policies.convolution import Convolutional
from masa.policies.networks import Architecture, Network
from masa.policies.perceptron import make_network
from masa.wrappers import IterativePerturbation, ObservationNoise
from tests.custom_envs import Echo
from tests.picture_tasks import Signs

pytestmark = pytest.mark.filterwarnings("ignore::masa.learners.run.UnmetBudgetWarning")
TINY = {"hidden": [8], "num_envs": 2, "rollout": 8}


def picture(*shape, dtype=np.uint8):
    return spaces.Box(0, 255, shape, dtype)


def built(algorithm, env, **settings):
    return Run(algorithm, as_batched(env), 100, 0, None, torch.device("cpu"), 8, settings).build()


def network_of(shape, members=1, **architecture):
    images, generator = ObservationCodec("a", picture(*shape)).images, torch.Generator().manual_seed(0)
    return make_network(members, int(np.prod(shape)), 3, Architecture(**architecture), generator, images=images)


@pytest.fixture(scope="module")
def reader():
    return train("mappo", lambda: Signs(12), steps=2500, minibatches=1)


def test_convolutions_read_signs_that_a_perceptron_cannot_learn_in_as_many_steps(reader):
    flat = train("mappo", lambda: Signs(12), steps=2500, minibatches=1, convolutional=False)
    assert evaluate(reader, Signs(12), episodes=200).summary["return"] > 0.9
    assert evaluate(flat, Signs(12), episodes=200).summary["return"] < 0.65


def test_gradients_through_the_convolutions_hurt_where_noise_of_that_size_does_not(reader):
    attacks = [IterativePerturbation(lambda: Signs(12), reader, 40), ObservationNoise(lambda: Signs(12), 20)]
    aimed, blind = (evaluate(reader, each, episodes=64).summary["return"] for each in attacks)
    assert aimed < 0.3 and blind > 0.8


def test_a_search_makes_the_reader_misread(reader):
    budget = Budget(0, ["reader"], "misreadings", cost=lambda action, env: float(action != env.sign))
    env = make_marl_env(lambda: Signs(12), budgets=budget)
    report = audit(reader, env, threats={"observation": 40}, episodes=16, progress=False)
    assert report.threats["satisfied"].min() < 0.3


def test_a_saved_policy_acts_the_same_and_refuses_a_transposed_image(reader, tmp_path):
    reader.save(tmp_path)
    obs = np.random.default_rng(0).integers(256, size=(20, 1, 144))
    assert np.array_equal(load_policy(tmp_path).scores(obs, None)[0], reader.scores(obs, None)[0])
    env = Signs(12)
    env.observed = {"reader": picture(8, 18, 1)}
    with pytest.raises(ValueError, match="made for other spaces"):
        evaluate(reader, env, episodes=1)


@pytest.mark.parametrize("image", [[0, 1, 10**6, 10**6, 1], [-5, 1, 12, 12, 1], [0, 1, -12, -12, 1]])
def test_a_file_whose_image_is_not_in_the_observation_is_refused(reader, image, tmp_path):
    reader.save(tmp_path)
    description = json.loads((tmp_path / "policy.json").read_text())
    description["squads"][0]["images"], description["design_sha256"] = [image], None
    (tmp_path / "policy.json").write_text(json.dumps(description))
    with pytest.raises(ValueError, match="an image lies outside"):
        load_policy(tmp_path)


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (picture(7, 7, 3, dtype=np.float32), [(0, 1, 7, 7, 3)]),
        (picture(3, 210, 160), [(0, 3, 210, 160, 1)]),
        (picture(457, 120, 3), [(0, 1, 457, 120, 3)]),
        (picture(26, 7, 7), [(0, 26, 7, 7, 1)]),
        (spaces.MultiBinary([8, 8, 111]), [(0, 1, 8, 8, 111)]),
        (picture(4, 84, 84, 3), [(0, 4, 84, 84, 3)]),
        (picture(84, 84), [(0, 1, 84, 84, 1)]),
        (picture(15, 7), []),
        (picture(3, 3, 2), []),
        (picture(400), []),
        (spaces.Dict(a=spaces.Discrete(4), b=picture(5, 6, 2), mask=picture(5, 5, 5)), [(4, 1, 5, 6, 2)]),
    ],
)
def test_images_are_found_by_their_shape(space, expected):
    assert ObservationCodec("a", space).images == tuple(Image(*each) for each in expected)


def test_channels_first_and_channels_last_are_one_network():
    x = 255 * torch.rand(1, 1, 9, 11, 13, 3, generator=torch.Generator().manual_seed(0))
    outputs = []
    for images in (x, x.movedim(-1, -3)):
        network = network_of(images.shape[3:])
        network.observe(images.flatten(3))
        outputs.append(network(images.flatten(3))[0])
    torch.testing.assert_close(*outputs)


@pytest.mark.parametrize("shape", [(5, 5, 2), (10, 9, 1), (67, 18), (2, 5, 70)])
def test_every_pixel_is_seen(shape):
    x = torch.randn(1, 1, 8, int(np.prod(shape)), generator=torch.Generator().manual_seed(0), requires_grad=True)
    network_of(shape)(x)[0].sum().backward()
    assert x.grad.abs().sum((0, 1, 2)).all()


def test_small_sprites_keep_their_shades_apart():
    network, x = network_of((30, 30)), torch.zeros(1, 2, 900, 900, dtype=torch.uint8)
    x[0, 0].fill_diagonal_(100)
    x[0, 1].fill_diagonal_(200)
    network.observe(x)
    assert network.prepare(x)[0, :, 0, 0].tolist() == pytest.approx([1, 2], abs=0.01)


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("shape", [(7, 7, 3), (4, 84, 84)])
def test_an_output_does_not_depend_on_the_images_beside_it(shape, shared):
    network = network_of(shape, members=2, share_parameters=shared)
    x = torch.randn(2, 1, 37, int(np.prod(shape)), generator=torch.Generator().manual_seed(0))
    with torch.inference_mode():
        together = network(x)[0]
        for rows in (slice(3, 4), slice(5, 7), slice(10, 27)):
            assert torch.equal(network(x[:, :, rows])[0], together[:, :, rows])


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [*((name, {}) for name in ALGORITHMS), ("mappo", {"recurrent": True}), ("qmix", {"recurrent": True})],
)
def test_every_learner_trains_the_convolutions_of_unlike_agents_and_of_its_critics(algorithm, settings):
    seen = {"ann": spaces.Dict(place=spaces.Discrete(3), view=picture(6, 5, 2)), "bob": picture(2, 7, 7)}
    env = make_marl_env(Echo(seen, leaves={"bob": 2}), budgets=Budget(1, ["ann"], "own", cost=lambda action: action))
    run = built(algorithm, env, **settings, **({} if "ppo" in algorithm else {"batch_size": 4, "warmup": 0}))
    (learner,) = run.learners
    for name, network in learner.named_modules():
        assert isinstance(network, Convolutional) or not isinstance(network, Network), name
    trained = {name: each for name, each in learner.named_parameters() if "encoders" in name and each.requires_grad}
    before = {name: each.clone() for name, each in trained.items() if ".states." not in name}
    for _ in range(4):
        batch, parts = run.collector.collect(8, run.learners, torch.device("cpu"))
        learner.update(batch, parts[0])
    assert batch["obs"].dtype == batch["state"].dtype == torch.uint8
    assert any("critic" in name for name in before)
    assert not [name for name in before if torch.equal(before[name], trained[name])]


def test_a_state_that_is_an_image_is_convolved_though_the_observations_are_not():
    env = Echo()
    env.state_space = picture(3, 9, 9)
    env.state = env.state_space.sample
    run = built("qmix", env)
    (learner,) = run.learners
    assert learner.critic.network.images == (Image(0, 3, 9, 9, 1),) and not learner.actors[0].group.images
    assert (learner.replay.rows["state"].dtype, learner.replay.rows["obs"].dtype) == (torch.uint8, torch.float32)


def test_pixels_that_an_attack_has_moved_are_learned_from_as_they_were_shown():
    run = built("vdn", ObservationNoise(Signs(5), 0.3))
    batch, _ = run.collector.collect(8, run.learners, torch.device("cpu"))
    assert np.array_equal(batch["obs"][-1], run.env.current.obs) and batch["obs"].frac().any()
    assert batch["state"].dtype == torch.uint8


def test_a_hardened_learner_starts_with_bytes_and_goes_on_with_fractions():
    env = make_marl_env(Signs(5), budgets=Budget(0, ["reader"], "own", cost=lambda action: float(action == 0)))
    run = built("mappo_lagrangian", env, against={"observation": 0.5})
    for progress, kind in ((0, torch.uint8), (1, torch.float32)):
        run.env.grow(progress)
        run.collector.start()
        batch, parts = run.collector.collect(16, run.learners, torch.device("cpu"))
        run.learners[0].update(batch, parts[0])
        assert batch["obs"].dtype == kind


def test_a_replay_buffer_of_bytes_widens_for_a_fraction_and_keeps_its_rows():
    replay, t = Replay(8, 2), torch.zeros(3, 1)
    for obs in (torch.tensor([1, 2, 0], dtype=torch.uint8), torch.tensor([3.5, -4, 0]), torch.tensor([5, 6, 0]).byte()):
        replay.add(Batch(t=t, obs=obs[:, None]))
    assert replay.rows["obs"][:6, 0].tolist() == [1, 2, 3.5, -4, 5, 6]


@pytest.mark.parametrize("algorithm", ["mappo", "vdn"])
def test_a_resumed_run_on_images_equals_an_undisturbed_one(algorithm, tmp_path):
    settings = TINY | {"learning_rate_decay": False}
    if algorithm == "vdn":
        settings |= {"batch_size": 8, "warmup": 0, "boltzmann": 0, "final_epsilon": 1}
    train(algorithm, lambda: Signs(5), steps=32, checkpoint=tmp_path, **settings)
    resumed = train(algorithm, lambda: Signs(5), steps=64, checkpoint=tmp_path, **settings)
    whole = train(algorithm, lambda: Signs(5), steps=64, **settings)
    assert not resumed.flattens_images
    torch.testing.assert_close(resumed.actors.state_dict(), whole.actors.state_dict())
