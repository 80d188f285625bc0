"""Other libraries' files as the POLICY of a command or a study."""

import pickle
from pathlib import Path

import pytest
import torch
from torch import nn

import masa
from masa.cli import main
from masa.experiments.sources import policy_from
from masa.policies import TorchPolicy
from tests.policies.examples import shaken

ENV = {"name": "simple_spread", "arguments": {"max_cycles": 4}}


def export(seed):
    pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    net = shaken(nn.Linear(18, 5), seed)
    torch.onnx.export(net, torch.zeros(1, 18), "team.onnx", input_names=["obs"], dynamo=False)
    return TorchPolicy(net)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_study_reuses_an_onnx_files_results_only_for_the_same_weights(desk):
    study = {"environments": [ENV], "policies": "team.onnx", "episodes": 6, "attacks": []}
    found = []
    for seed in (0, 0, 1):
        export(seed)
        results = masa.run_study(study, "out", progress=False)
        found.append((set(results.jobs["job"]), results.summary["return"].tolist()))
    assert found[0] == found[1]
    assert not found[0][0] & found[2][0] and found[0][1] != found[2][1]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_command_line_audits_an_onnx_file(desk):
    module = export(0)
    words = "audit team.onnx simple_spread --env-arg max_cycles=4 --attack random_action=1 --episodes 6 --out out"
    with pytest.raises(SystemExit, match="0"):
        main(words.split())
    expected = masa.evaluate(module, masa.make_marl_env(ENV["name"], env_kwargs=ENV["arguments"]), episodes=6)
    clean = masa.load_report("out").episodes.query("attack == 'none'")
    assert clean["agent_0_return"].tolist() == pytest.approx(expected.episodes["agent_0_return"].tolist())


class Marker:
    def __reduce__(self):
        return Path("opened").touch, ()


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("model.zip", "from_sb3(PPO.load('model.zip'))"),
        ("model.pt", "TorchPolicy(torch.jit.load('model.pt'))"),
        ("run/checkpoints/last.pt", "from_torchrl(Experiment.reload_from_file("),
        ("model.onnx", "cannot be read as an ONNX file"),
    ],
)
def test_a_pickle_is_never_opened_from_a_path(desk, name, lines):
    if name.endswith(".onnx"):
        pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    Path("run/checkpoints").mkdir(parents=True)
    for each in (name, "run/config.pkl"):
        Path(each).write_bytes(pickle.dumps(Marker()))
    with pytest.raises(ValueError) as refusal:
        policy_from(name)
    assert lines in str(refusal.value)
    assert not Path("opened").exists()
