"""One run of training: its learners, its sizes and its loop."""

import contextlib
import copy
import logging
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from masa.core.batched import BatchedEnv, chain
from masa.core.checks import count, unknown
from masa.core.description import described, own_arguments
from masa.core.files import versions
from masa.core.progress import progress_bar
from masa.core.seeds import episode_seeds, stream_id
from masa.core.signals import Interrupts
from masa.core.step import Played, Step
from masa.core.teams import members
from masa.evaluation import WeakAttackWarning, cautions_of, warn_of_unseen_labels
from masa.learners import registry
from masa.learners.buffers import check_room
from masa.learners.checkpoints import Checkpoints
from masa.learners.collector import Collector
from masa.learners.distillation import distil
from masa.learners.hardening import Hardening
from masa.learners.history import History, joined
from masa.learners.lagrangian import MAPPOLagrangian
from masa.learners.learner import Learner, OffPolicyLearner, has_images
from masa.learners.settings import Settings, checked_settings
from masa.policies.base import Lineup, Player, Policy
from masa.policies.differentiable import NotFiniteError
from masa.policies.modules import TorchPolicy
from masa.policies.trained import TrainedPolicy
from masa.rollout import choose_width, play, set_victim

_LARGEST_WEIGHT = 1e5
_STEPS_OF_THE_CHECK = 200_000
_BATCH_OF_ANY_RUN = 100_000
_BYTES_OF_A_PIXEL = 40  # while an actor and a critic learn from it
_FOREIGN_STEPS, _FOREIGN_WORLDS = 100_000, 16


class DivergedError(RuntimeError):
    """Training has blown up."""


class NoUpdateWarning(UserWarning):
    """A run has ended before its first update."""


class UnmetBudgetWarning(UserWarning):
    """A constrained learner has finished with a budget still unmet."""


def _roles(algorithm: Any, env: BatchedEnv) -> tuple[dict[Any, str], dict[Any, Any]]:
    """The algorithm of each team that learns, and the policy of each that does not."""
    if not isinstance(algorithm, Mapping):
        name, kind = registry.find(algorithm)
        limited = {agent for budget in env.budgets for agent in budget.agents}
        # Opponents with no budget of their own train with the same algorithm, unconstrained.
        free = name.removesuffix("_lagrangian") if issubclass(kind, MAPPOLagrangian) else name
        return {team: name if team == env.team or limited & set(team) else free for team in env.teams.values()}, {}
    parts = {members(env.teams, name): part for name, part in algorithm.items()}
    for agent in env.layout.agents:
        if (found := sum(agent in team for team in parts)) != 1:
            raise ValueError(
                f"{agent!r} is in {found} entries of algorithm. Give one for each team: {list(env.teams)}."
            )
    learning = {team: registry.find(part)[0] for team, part in parts.items() if isinstance(part, str)}
    if not learning:
        raise ValueError("Every team is frozen. Give at least one an algorithm's name.")
    return learning, {team: part for team, part in parts.items() if team not in learning}


def _earlier_defaults(
    saved: Mapping[str, Any], team: Any, algorithm: str, settings: Settings, named: Iterable[str]
) -> dict[str, Any]:
    """Where a stored run differs from `settings` only because a default has changed, the values that it had."""
    for each in saved["teams"]:
        if (each["agents"], each["algorithm"]) == (list(map(str, team)), algorithm):
            # A setting that was named then and is left out now has been changed on purpose, and is refused later.
            now = settings.model_dump(mode="json", exclude={*named, *saved["named"]})
            kept = {name: old for name, old in settings.recorded(each["settings"]).items() if now.get(name, old) != old}
            if listed := ", ".join(f"{name}={old}" for name, old in kept.items() if name in each["settings"]):
                logging.getLogger("masa").warning(f"The checkpoint keeps its own settings for {algorithm}: {listed}.")
            return kept
    return {}


class Run:
    """The arguments are checked here, without playing. `build` then meets the environment, and `finish` trains."""

    def __init__(
        self,
        algorithm: Any,
        env: BatchedEnv,
        steps: Any,
        seed: int,
        num_envs: Any,
        device: torch.device,
        rollout: Any,
        hyperparameters: Mapping[str, Any],
        other_names: Iterable[str] = (),
        saved: Mapping[str, Any] | None = None,
    ) -> None:
        """`other_names` are the caller's own arguments, which a misspelt hyper-parameter may have been meant for.

        `saved` is the result of `saved_settings` for a run that is being resumed.
        """
        self.env, self.seed, self.device = env, seed, device
        self.generator = torch.Generator().manual_seed(seed)
        names, self.frozen = _roles(algorithm, env)
        for agent in (agent for team in names for agent in team):
            env.layout.observations[env.layout.index[agent]].require_flat("A learner")
        kinds = {team: registry.find(name)[1] for team, name in names.items()}
        known = [name for kind in kinds.values() for name in kind.kind.model_fields]
        self.title = " and ".join(dict.fromkeys(names.values()))
        if "against" in hyperparameters and "against" not in known:
            raise ValueError(f"Training against a threat is constrained. Use mappo_lagrangian, not {self.title}.")
        for name in hyperparameters:
            if name not in known:
                raise TypeError(unknown(f"setting of {self.title}", name, dict.fromkeys([*known, *other_names])))
        self.learners: list[Learner] = []
        for team, kind in kinds.items():
            chosen = {**env.learner_defaults(names[team]), **kind.defaults, **hyperparameters}
            given = {name: value for name, value in chosen.items() if name in kind.kind.model_fields}
            settings = checked_settings(kind.kind, names[team], given)
            if saved and (kept := _earlier_defaults(saved, team, names[team], settings, hyperparameters)):
                settings = checked_settings(kind.kind, names[team], given | kept)
            self.learners.append(kind(env, team, settings, self.generator))
        actors = [actor for learner in self.learners for actor, _, _ in learner.groups]
        sampling = [learner.deploys_sampled for learner in self.learners for _ in learner.groups]
        self.policy = TrainedPolicy(actors, env.layout, sampled=sampling)
        self.policy.actors.train()
        self.policy.untrained = TrainedPolicy(copy.deepcopy(actors), env.layout, sampled=True)
        self.lineup: Policy = Lineup({self.policy.agents: self.policy, **self.frozen}) if self.frozen else self.policy

        sizes = [
            {"steps": kind.steps if env.batched else _FOREIGN_STEPS, "num_envs": kind.worlds, "rollout": 32}
            | dict(env.learner_defaults(names[team]))
            for team, kind in kinds.items()
        ]
        usual = {name: max(each[name] for each in sizes) for name in ("steps", "num_envs", "rollout")}
        self.steps = usual["steps"] if steps is None else count("steps", steps, 1, 1e13)
        # A short run gets smaller batches, so that it still makes enough updates to learn.
        batch = min(usual["num_envs"] * usual["rollout"], max(self.steps // 100, 128))
        usual_worlds = min(-(-batch // usual["rollout"]), batch if env.batched else _FOREIGN_WORLDS)
        worlds = choose_width(self.lineup, env, num_envs, usual_worlds)
        self.rollout = max(batch // worlds, 8) if rollout is None else count("rollout", rollout, 1, 10**7)
        if rollout is None and env.horizon is not None and env.horizon < self.rollout:
            self.rollout -= self.rollout % (env.horizon + 1)  # batches end where episodes do

        self.worlds, self.batches, self._is_consistent = worlds, 0, True
        least = 1 if has_images(env) else 4  # bytes of an observed value
        self._check_room(len(env.layout.agents) * (2 * least * env.layout.obs_size + 4 * env.layout.outputs + 32))
        if worlds * self.rollout > max(self.steps, _BATCH_OF_ANY_RUN):
            raise ValueError(
                f"One batch of {self.rollout:,} steps in each of {worlds:,} worlds is more than the whole run of "
                f"{self.steps:,} steps. Lower num_envs or rollout."
            )
        teams = [
            {"agents": list(map(str, each.team)), "algorithm": name, "settings": each.settings.record}
            for each, name in zip(self.learners, names.values(), strict=True)
        ]
        self.settings = {
            "seed": seed,
            "num_envs": worlds,
            "rollout": self.rollout,
            "teams": teams,
            "environment": env.describe(),
            **described({"frozen": self.frozen or None}),
        }
        progress = {"steps": 0, "planned_steps": self.steps}
        self.policy.training = {"algorithm": self.title, **progress, **self.settings, "versions": versions()}
        self.policy.training["arguments"] = own_arguments(chain(env))

    def _check_room(self, bytes_of_a_step: int) -> None:
        hidden = sum(4 * len(each.team) * sum(each.settings.hidden) for each in self.learners)
        hidden += sum(_BYTES_OF_A_PIXEL * codec.size for codec in self.env.layout.observations if codec.images)
        # A batch is held as rows and again when stacked, and about a quarter of it is in the networks at once.
        needed = (self.rollout + 1) * self.worlds * (2 * bytes_of_a_step + hidden / 4)
        batch = f"A batch of {self.rollout:,} steps in each of {self.worlds:,} worlds"
        check_room(batch, needed, self.device, "Lower num_envs or rollout, or shrink the observations.")

    def build(self) -> "Run":
        """Begin the first episodes, and make the critics and buffers, whose sizes depend on the state's."""
        self._attacks = []
        for learner in self.learners:
            if isinstance(learner, MAPPOLagrangian) and (threat := learner.settings.against):
                self.env = Hardening(self.env, self.policy, learner, threat)
                self._attacks.append(self.env)
        set_victim(self.lineup, self.env)
        others = [agent for team in self.frozen for agent in team]
        frozen = Player(Lineup(self.frozen), self.env, others) if others else None
        self.collector = Collector(self.env, self.policy, frozen, self.seed, self.worlds)
        self.collector.start()
        example = self.collector.preview(self.device)
        self._check_room(sum(each.nbytes for each in example.values()) // self.worlds)
        for learner in self.learners:
            learner.build(example)
        return self

    def adopt(self, policy: Any) -> None:
        if isinstance(policy, TorchPolicy):
            teacher = Lineup({self.policy.agents: policy, **self.frozen})
            distil(teacher, self.policy, self.learners, self.env, min(self.steps // 5, 100_000), self.seed)
            self.settings["start_from"] = self.policy.training["start_from"] = "an imitation of a TorchPolicy"
            return
        saved = {actor.group.agents: actor for actor in policy.actors} if isinstance(policy, TrainedPolicy) else {}
        for actor in self.policy.actors:
            if actor.group.agents not in saved or saved[actor.group.agents].group != actor.group:
                raise ValueError(
                    f"start_from has no network for {actor.group.agents} of the form {actor.group}. Give a policy from "
                    "train, with the same spaces, family of algorithm and architecture settings, or a TorchPolicy."
                )
            actor.load_state_dict(saved[actor.group.agents].state_dict())
        self.settings["start_from"] = self.policy.training["start_from"] = policy.described_as

    def finish(self, history: History, folder: Checkpoints | None, progress: bool | None) -> TrainedPolicy:
        self.policy.log = history.columns
        if folder and folder.path.exists():
            self.batches = folder.restore(self.policy, self.learners, self.collector)
        restored = self.policy.training["steps"] = self.collector.steps
        with Interrupts() as self._interrupts:
            try:
                self._train(history, folder, progress)
                for text in cautions_of(self.env) if self.collector.steps > restored else ():
                    warnings.warn(text, WeakAttackWarning, stacklevel=3)
                self._check_updates()
                self._check_episodes_end()
                self._choose_sampling()
                self._check_budgets()
            except NotFiniteError as error:
                steps = self.collector.steps
                kept = f" The last good checkpoint is in {folder.folder}." if folder else ""
                raise DivergedError(
                    f"Training diverged after {steps:,} steps. {error} Try a smaller learning_rate.{kept}"
                ) from error
            except BaseException as error:
                vars(error)["policy"] = self._result()
                if self.batches:
                    self._save(folder if self._is_consistent else None)
                raise
            self._save(folder)
        return self._result()

    def _save(self, folder: Checkpoints | None) -> None:
        if folder:
            with self._interrupts.held():
                folder.save(self._result(), self.learners, self.collector, self.batches)

    def _train(self, history: History, folder: Checkpoints | None, progress: bool | None) -> None:
        widest = max(self.env.budgets, key=lambda budget: len(budget.agents), default=None)
        shown = ["return", f"{widest.name}_cum_cost", "satisfied"] if widest else ["return"]
        with progress_bar(self.steps, f"Training {self.title}", " steps", progress) as bar:
            while self.collector.steps < self.steps:
                if folder and folder.due:
                    self._save(folder)
                if row := self._learn_from_one_batch(history):
                    bar.set_postfix({key: row[key] for key in shown if key in row}, refresh=False)
                bar.update(min(self.collector.steps, self.steps) - bar.n)

    def _learn_from_one_batch(self, history: History) -> dict[str, float]:
        # Seeding each batch afresh leaves no generator state for a checkpoint to keep.
        self.generator.manual_seed(stream_id(f"{self.seed} {self.batches}"))
        for learner in self.learners:
            learner.progress = self.collector.steps / self.steps
        for attack in self._attacks:
            attack.grow(self.collector.steps / self.steps)
        if self._attacks and not self.env.current.t.any():
            self.collector.start()  # the latest weights attack the first observations, as they would on resuming
        batch, parts = self.collector.collect(self.rollout, self.learners, self.device)
        finished, figures = joined(parts, self.env), dict[str, float]()
        # A batch that is cut short is simply played again, but half an update could not be taken back.
        with self._interrupts.held(), torch.enable_grad(), np.errstate(all="ignore"):
            self._is_consistent = False
            for learner in self.learners:
                figures |= learner.update(batch, finished)
                if not torch.nn.utils.parameters_to_vector(learner.parameters()).abs().max() < _LARGEST_WEIGHT:
                    raise NotFiniteError("A weight has become NaN or huge.")
            self.collector.commit()
            row = history.add(self.collector.steps, finished, figures)
            self.batches += 1
            self.policy.training["steps"], self._is_consistent = self.collector.steps, True
        return row

    def _fresh_episodes(self, episodes: int, watch: Any = None) -> Played:
        """Training episodes that the run has not met, so that no evaluation episode decides anything here."""
        fresh = self.collector.episodes.max() + 1 + np.arange(episodes)
        return play(self.lineup, self.env, episode_seeds(self.seed, fresh, training=True), watch=watch)

    def _check_episodes_end(self) -> None:
        if not self.policy.log and self.env.horizon is None:
            self._fresh_episodes(1)  # which refuses an episode that never ends

    def _choose_sampling(self) -> None:
        """Deploy a team sampled if greedy play is clearly worse, as it is where agents must mix their actions."""
        lengths = [each for each in self.policy.log.get("length", [self.env.horizon]) if each]
        if not lengths or self.collector.steps < 64 * lengths[-1]:
            return
        episodes = int(np.clip(self.collector.steps / lengths[-1] / 100, 8, 200))

        def watch(step: Step, _: Any) -> None:
            if step.t.max() > (self.env.horizon or 20 * max(lengths)):
                raise TimeoutError  # greedy play may never reach the ending that exploration did

        for learner in self.learners:
            if learner.deploys_sampled or learner.actor_form["scores"] != "logits":
                continue
            before, team = self.policy.sampling, self.env.layout.mask_of(learner.team)
            mixing = [on or actor in learner.actors for actor, on in zip(self.policy.actors, before, strict=True)]
            with contextlib.suppress(TimeoutError), contextlib.ExitStack() as undo:
                undo.callback(setattr, self.policy, "sampling", before)
                greedy = self._fresh_episodes(episodes, watch).returns[:, team].mean(1)
                self.policy.sampling = mixing
                sampled = self._fresh_episodes(episodes, watch).returns[:, team].mean(1)
                # Off-policy, sampling was only exploration and not what was trained, so it must gain more.
                gain, deviations = sampled - greedy, 1 if isinstance(learner, OffPolicyLearner) else 0.5
                if gain.mean() > max(4 * gain.std(ddof=1) / episodes**0.5, deviations * sampled.std()):
                    undo.pop_all()
                    self.policy.training.setdefault("sampled_because", []).append(
                        f"In {episodes} fresh episodes, {', '.join(map(str, learner.team))} earned "
                        f"{greedy.mean():.4g} when greedy and {sampled.mean():.4g} when sampling."
                    )

    def _check_updates(self) -> None:
        idle = [each for each in self.learners if not any(optimiser.has_stepped for optimiser in each.optimisers)]
        if agents := [str(agent) for learner in idle for agent in learner.team]:
            message = self.policy.training["caution"] = (
                f"Training ended after {self.collector.steps:,} steps without one update for {', '.join(agents)}, so "
                "nothing was learned. Train for more steps, or set a smaller batch_size."
            )
            warnings.warn(message, NoUpdateWarning, stacklevel=4)

    def _check_budgets(self) -> None:
        constrained = [learner for learner in self.learners if isinstance(learner, MAPPOLagrangian)]
        if not constrained:
            return
        episodes = min(max(_STEPS_OF_THE_CHECK // (self.env.horizon or 1), 100), 1000 if self.env.batched else 200)
        played = self._fresh_episodes(episodes)
        warn_of_unseen_labels(self.env)
        unmet = {name: cause for learner in constrained for name, cause in learner.unmet(played).items()}
        self.policy.training["unmet_budgets"] = unmet
        if unmet:
            causes = "; ".join(f"{name}: {cause}" for name, cause in unmet.items())
            message = f"Training ended with budgets unmet. {causes}. Train longer, or check that they can be kept."
            warnings.warn(message, UnmetBudgetWarning, stacklevel=4)

    def _result(self) -> TrainedPolicy:
        """The learned networks on the CPU, with those of frozen teams beside them where they are ours."""
        learned = self.policy
        assert learned.untrained is not None
        parts = list(zip(learned.actors, learned.untrained.actors, learned.sampling, strict=True))
        for team, policy in self.frozen.items():
            if isinstance(policy, TrainedPolicy) and policy.untrained is not None:
                groups = zip(policy.actors, policy.untrained.actors, policy.sampling, strict=True)
                parts += [part for part in groups if set(part[0].group.agents) <= set(map(str, team))]
        actors, untrained, sampling = zip(*copy.deepcopy(parts), strict=True)
        result = TrainedPolicy(actors, self.env.layout, sampled=sampling)
        result.untrained = TrainedPolicy(untrained, self.env.layout, sampled=True)
        result.training, result.log = learned.training, learned.log
        result.actors.cpu().zero_grad()
        return result
