"""Audit an ONNX file in highway-env's intersection. It needs the extras `highway` and `onnx`."""

import contextlib
import tempfile

import gymnasium
import numpy as np
import onnxruntime
import torch

ENV = "highway_env:intersection-multi-agent-v2"


def prepare():
    """Stand in for your own training: teach a network to brake near other cars, and export it."""
    torch.manual_seed(0)
    env, seen = gymnasium.make(ENV, disable_env_checker=True), []
    for seed in range(3):
        (observations, _), is_over = env.reset(seed=seed), False
        while not is_over:
            seen += observations
            observations, _, ended, cut, _ = env.step((1, 1))
            is_over = all(ended) or cut
    cars = torch.tensor(np.array(seen))
    gaps = (cars[:, 1:, 1:3] - cars[:, :1, 1:3]).norm(dim=2).masked_fill(cars[:, 1:, 0] == 0, 9).amin(dim=1)
    layers = torch.nn.Flatten(), torch.nn.Linear(cars[0].numel(), 32), torch.nn.Tanh(), torch.nn.Linear(32, 3)
    net = torch.nn.Sequential(*layers)
    optimiser = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(200):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(net(cars), 2 * (gaps > gaps.median())).backward()
        optimiser.step()
    torch.onnx.export(net.eval(), (cars[:2],), "driver.onnx", dynamic_shapes=[{0: "batch"}], verbose=False)


def audited():
    from masa import audit, make_marl_env
    from masa.policies import from_onnx

    def crashed(agent, env):
        return {"unsafe"} if env.unwrapped.controlled_vehicles[int(agent[-1])].crashed else set()

    env = make_marl_env("intersection-multi-agent-v2", label_fn=crashed)
    report = audit(from_onnx("driver.onnx"), env, attacks={"observation_noise": [0.1]}, episodes=4)
    print(report.verdict)
    return report


def own_return(seed, chosen):
    """The mean over the two drivers in a plain Gymnasium loop, with ONNX Runtime choosing the actions."""
    env, session = gymnasium.make(ENV, disable_env_checker=True), onnxruntime.InferenceSession("driver.onnx")
    (observations, _), total, is_over = env.reset(seed=seed), 0.0, False
    while not is_over:
        actions = session.run(None, {session.get_inputs()[0].name: np.array(observations)})[0].argmax(axis=1)
        chosen.update(actions.tolist())
        observations, rewards, ended, cut, _ = env.step(tuple(actions))
        total, is_over = total + np.mean(rewards), all(ended) or cut
    return total


if __name__ == "__main__":
    onnxruntime.disable_telemetry_events()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        prepare()
        clean, chosen = audited().episodes.query("attack == 'none'"), set()
        own = [own_return(seed, chosen) for seed in clean["seed"].tolist()]
    print(f"Clean return: {clean['return'].mean():.6f} in the audit, {np.mean(own):.6f} in a plain loop")
    np.testing.assert_allclose(clean["return"], own, rtol=1e-6)
    assert len(chosen) > 1, "a constant policy would show nothing"
