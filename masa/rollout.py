"""Playing a fixed list of episodes."""

import copy
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from masa.adapters.foreign import ForeignEnv, adapter_in
from masa.core.batched import BatchedEnv, chain, functions_in
from masa.core.checks import count
from masa.core.functions import MismatchError, SharedStateError, most_worlds, tell_once
from masa.core.seeds import episode_seeds, global_generators, restore_generators
from masa.core.step import LONGEST_EPISODE, Played, Start, Step
from masa.policies.base import Player, Policy, UniformPolicy, adversaries_in, is_unwatched, originals
from masa.policies.mixing import MixedWorldsError, checking_worlds
from masa.wrappers.attack import checked_strengths
from masa.wrappers.search.base import Search
from masa.wrappers.shield.wrapper import Shield

MOST_WORLDS = 1_000_000
_FEWEST_SIDE_BY_SIDE = 5
_GLOBAL_DRAWS = "They draw from a global random generator"

Watch = Callable[[Step, Step | None], None]
Repetition = Literal["repeats", "differs", "policy_remembers"]
"""Whether episodes come out the same when played again and, if not, whether a policy's hidden state is a cause."""


def results(step: Step, worlds: np.ndarray) -> Played:
    """The episodes that have ended in these worlds."""
    spent = np.zeros_like(step.returns) if step.spent is None else step.spent
    charges = step.t if step.charges is None else step.charges
    rest = [step.returns[:, :0] if each is None else each for each in (step.statistics, step.budget_spent)]
    rest.append(step.returns[..., None][..., :0] if step.rule_progress is None else step.rule_progress)
    return Played(*(each[worlds] for each in (step.seeds, step.t, step.returns, spent, charges, *rest)))


def set_victim(policy: Policy, env: BatchedEnv) -> None:
    """Show the policy to the layers that attack whichever one is playing."""
    for layer in chain(env):
        if isinstance(layer, BatchedEnv):
            layer.set_victim(policy)
            if layer.plays_beneath:
                return


def _width(policy: Policy, env: BatchedEnv, asked: Any, default: int) -> int:
    wanted = default if asked is None else count("num_envs", asked, 1, MOST_WORLDS)
    wanted = most_worlds(policy.functions, env.has_instances, env.width(wanted, asked=asked is not None))
    return min(wanted, policy.most_worlds or wanted)


def choose_width(policy: Policy, env: BatchedEnv, asked: Any, default: int) -> int:
    """How many worlds to run: what was asked for, as far as the policy and the environment can keep them apart.

    Instances of somebody else's environment that have never played side by side are tried with random actions first.
    """
    adapter = adapter_in(env)
    if _width(policy, env, asked, default) > 1 and adapter is not None and adapter.independent is None:
        layers = (each for each in chain(env) if isinstance(each, BatchedEnv))
        unattacked = next(each for each in layers if each is adapter or not any(map(_is_attack, chain(each))))
        play(UniformPolicy(), unattacked, np.arange(_FEWEST_SIDE_BY_SIDE))
    return _width(policy, env, asked, default)


def _is_attack(layer: Any) -> bool:
    return isinstance(layer, BatchedEnv) and (layer.is_attack or layer.is_shield)


def _players_in(part: Any) -> Iterator[Any]:
    """A policy with the policies that it is made of, or a layer with the adversaries or the backup that it plays."""
    yield part
    if isinstance(part, Shield):
        yield from _players_in(part.backup)
    for held in vars(part).values() if _is_ours(part) else ():
        for each in held.values() if type(held) is dict else [held]:
            if isinstance(each, Policy if isinstance(part, Policy) else Player):
                yield from _players_in(each.policy if isinstance(each, Player) else each)


def _is_ours(part: Any) -> bool:
    return type(part).__module__.startswith("masa.")


def _unkeyed(*parts: Any) -> list[Any]:
    """The policies and attacks in these policies and layers that may keep state, or draw, outside their episode."""
    found = (each for part in parts for each in _players_in(part))
    return [x for x in found if (not x.keyed if isinstance(x, Policy) else _is_attack(x) and not _is_ours(x))]


def _unchecked(*parts: Any) -> list[Any]:
    """Those of `_unkeyed` whose code masa cannot watch, so that only playing episodes again shows what they keep."""
    return [x for x in _unkeyed(*parts) if not isinstance(x, Policy) or is_unwatched(x)]


def _check_one_part_each(policy: Policy, env: BatchedEnv) -> None:
    held = [each.backup for each in chain(env) if isinstance(each, Shield)]
    held += [each.policy for each in adversaries_in(env)]
    parts = [each for part in (policy, *held) for each in {id(own): own for own in originals(part)}.values()]
    for each in (each for each in parts if sum(each is other for other in parts) > 1):
        raise ValueError(
            f"One {type(each).__name__} is the policy, an adversary or a backup twice over, and keeps only one part's "
            "state. Make an instance for each part."
        )


def _checks(episodes: int) -> int:
    """How many episodes to play again alone, when nothing is yet known of whether they disturb each other."""
    return min(episodes // 20 + 3, 32)


def _ignore(step: Step, before: Step | None) -> None:
    pass


class _Held(list[tuple[Step, Step | None]]):
    """Steps that are kept from a watcher until they are known to count. Observations would take too much memory."""

    def __call__(self, step: Step, before: Step | None) -> None:
        self.append((step.replace(obs=None), before and self[-1][0]))


class _Rollout:
    """Plays any of E episodes, any number of times, and keeps the latest result of each."""

    def __init__(self, policy: Policy, env: BatchedEnv, seeds: np.ndarray, watch: Watch | None, strengths: Any) -> None:
        self.policy, self.env, self.watch = policy, env, watch or _ignore
        self.strengths = None if strengths is None else checked_strengths(env, strengths, len(seeds))
        set_victim(policy, env)
        _check_one_part_each(policy, env)
        self.player, self.played = Player(policy, env), Played.blank(seeds, env)
        self.observed = np.zeros(len(seeds))
        """[E] the sum of each episode's observations, which tells apart two plays that have the same results."""

    def run(self, episodes: np.ndarray, width: int, watch: Watch, *, alone: bool = False) -> None:
        """Play each of `episodes` to its end, however long the others take."""
        env, width = self.env, min(width, len(episodes))
        playing, started, busy = episodes[:width].copy(), width, width
        longest, self.observed[episodes] = max(LONGEST_EPISODE, env.horizon or 0), 0

        def reset(worlds: np.ndarray) -> Step:
            mask = None if len(worlds) == width else np.isin(np.arange(width), worlds)
            strengths = None if self.strengths is None else self.strengths[playing]
            functions = tuple(self.policy.functions)
            start = Start(self.played.seeds[playing], mask, strengths=strengths, functions=functions, alone=alone)
            watch(step := env.reset_batch(start), None)
            return step

        step, idle_steps = reset(np.arange(width)), 0
        while busy:
            if not env.batched:
                sums = np.nan_to_num(step.obs, posinf=0, neginf=0).sum(axis=(1, 2), dtype=np.float64)
                self.observed[playing] += sums * step.running
            before, step = step, env.step_batch(self.player.actions())
            watch(step, before)
            if np.count_nonzero(step.running) == busy:
                idle_steps += 1
                if idle_steps >= longest:
                    raise RuntimeError(f"An episode has not ended after {longest:,} steps. Give {env} a time limit.")
                continue
            ended = np.flatnonzero(before.running & ~step.running)
            for column, values in zip(self.played[1:], results(step, ended)[1:], strict=True):
                column[playing[ended]] = values
            refilled = ended[: len(episodes) - started]
            playing[refilled] = episodes[started : started + len(refilled)]
            started, busy, idle_steps = started + len(refilled), busy - len(ended) + len(refilled), 0
            if len(refilled):
                step = reset(refilled)

    def repeats(self, episodes: Sequence[int], width: int = 1, watch: Watch = _ignore) -> bool:
        """Play these episodes again, and say whether they come out as before, but for the rounding of networks."""
        chosen = np.array(list(dict.fromkeys(episodes)))
        before = self._outcomes(chosen)
        self.run(chosen, width, watch, alone=True)
        return np.allclose(self._outcomes(chosen), before, rtol=1e-5, atol=1e-6, equal_nan=True)

    def _outcomes(self, episodes: np.ndarray) -> np.ndarray:
        played = self.played
        columns = (self.observed, played.lengths, played.returns, played.spent, played.budget_spent)
        return np.column_stack([each[episodes] for each in columns])

    def sample(self, size: int) -> list[int]:
        """The episodes most worth checking: those with extreme results, and `size` that are spread evenly."""
        costs = self.played.spent.sum(axis=1) + self.played.budget_spent.sum(axis=1)
        returns = self.played.returns.sum(axis=1)
        # The spread ones begin at a place that depends on the results, so that each trial checks others.
        first = zlib.crc32(returns.tobytes())
        spread = (first + np.arange(size) * len(costs) // size) % len(costs)
        return [int(each) for each in (costs.argmax(), *[returns.argmin(), returns.argmax()] * (size > 2), *spread)]

    def play_all(self, num_envs: int | None) -> int:
        """Play every episode. Returns how many ran side by side."""
        env, episodes = self.env, np.arange(len(self.observed))
        # Beyond this many worlds the networks' activations fall out of the cache.
        most = max(8192 // len(env.layout.agents), 64) if env.batched else 32
        # An attack that rehearses must know beforehand whether it may use several instances.
        choose = choose_width if env.rehearses else _width
        width = choose(self.policy, env, num_envs, math.ceil(len(episodes) / math.ceil(len(episodes) / most)))
        adapter, is_short = adapter_in(env), len(episodes) < _FEWEST_SIDE_BY_SIDE
        if adapter is None:
            self.run(episodes, width, self.watch)
        elif adapter.independent is False or (not adapter.workers and (width == 1 or is_short)):
            self.run(episodes, width := 1, self.watch)
        elif not self._side_by_side(adapter, width):
            width = 1
        return width

    def _side_by_side(self, adapter: ForeignEnv, width: int) -> bool:
        """Play on other instances than the user's own, and check some episodes on that one.

        Returns whether they agreed. If not, the user's instance plays all the rest. The first episodes are checked
        first, so that after an early failure it has played each episode once and in order, as in a plain loop.
        """
        episodes, is_new = np.arange(len(self.observed)), adapter.independent is None
        done = int(is_new and not adapter.workers)
        generators, attempt, checks = global_generators(), _Held(), _Held()
        if done:
            self.run(episodes[:1], 1, self.watch, alone=True)
        # A lone worker shows its steps as they come, since its watcher may draw the world.
        watch = self.watch if self.watch is _ignore or width == 1 else attempt
        cause = _GLOBAL_DRAWS if global_generators() != generators else self._attempt(episodes[done:], width, watch)
        in_order = episodes[done : done + 2].tolist() * is_new
        checked = dict.fromkeys([*in_order, *self.sample(_checks(len(episodes)) if is_new else 2)])
        if adapter.workers and not self.env.repeatable:
            # Nothing can be compared, but each worker is alone in its process. They might all play the same episodes.
            checked, first = {}, self.observed[:width]
            if width > 1 and (first == first[0]).all() and (self.observed != first[0]).any():
                cause = "Their random generators all start from the same seed"
        for episode in () if cause else checked:
            is_next = episode == done
            done += is_next
            if not self.repeats([episode], 1, checks if is_next else _ignore):
                cause = "An episode came out differently when it was played again alone"
                break
        for steps in checks if cause else attempt:
            self.watch(*steps)
        adapter.independent = cause is None
        if cause:
            adapter.tell_slow(
                f"Instances of {adapter.env} play one episode at a time, which is slow. {cause}. To play many, keep "
                "all state on the instance, set all of it in reset(), and draw from a generator that reset() seeds.",
            )
            if done < len(episodes):
                self.run(episodes[done:], 1, self.watch, alone=True)
        return cause is None

    def _attempt(self, episodes: np.ndarray, width: int, watch: Watch) -> str | None:
        """Play side by side, and return the reason if that must be discarded. Then undo what can be undone."""
        generators, player, adapter = global_generators(), self.player, adapter_in(self.env)
        assert adapter is not None
        constants = [each.examine() for each in (*self.policy.functions, *functions_in(self.env)) if each.pure]
        self.player = Player(self.policy, self.env)
        try:
            self.run(episodes, width, watch)
            cause = None if global_generators() == generators else _GLOBAL_DRAWS
        except MismatchError:
            raise  # it was found in a sample, so it might not show again
        except Exception as error:
            is_fault = adapter.workers or (adapter.independent and not isinstance(error, SharedStateError))
            if is_fault and not isinstance(error, MixedWorldsError):
                raise
            # Many simulators refuse a second instance. Any other fault will show again when one plays alone.
            cause = f"Side by side they failed with {error!r}"
        self.player = player
        if cause:
            restore_generators(generators)
            for purity in constants:
                purity.restore()
        return cause


@checking_worlds()
def checked_num_envs(
    policy: Policy, env: BatchedEnv, seeds: np.ndarray, num_envs: int | None, strengths: np.ndarray | None = None
) -> int | None:
    """`num_envs`, or 1 if a server, or a user's subclass of a policy or attack, plays differently side by side.

    One counter or one draw for all worlds would make a thousand episodes count as a thousand, and be only one.
    """
    if adapter_in(env) or not env.repeatable:  # instances have a check of their own
        return num_envs
    # A search is too slow to repeat, so its victim is checked in what lies beneath it.
    searches = [each for each in chain(env) if isinstance(each, Search)]
    for search in searches:
        search.rehearse_against(kept_apart(search.victim, search.inner, len(seeds)))
    victims = set(map(id, _unchecked(*(search.victim for search in searches))))
    own = [each for each in _unchecked(policy, *chain(env)) if id(each) not in victims]
    if not own or _width(policy, env, num_envs, len(seeds)) == 1:
        return num_envs
    probe, generators = _Rollout(policy, env, seeds, None, strengths), global_generators()
    chosen = np.unique(np.linspace(0, len(seeds) - 1, _checks(len(seeds))).astype(int))
    width, is_served = _width(policy, env, num_envs, len(chosen)), all(map(_is_ours, own))
    # Each request to a server is slow, so its episodes are played again in other places of smaller batches, not alone.
    again = (chosen[::-1].tolist(), -(-width // 2)) if is_served else (chosen.tolist(), 1)
    try:
        probe.run(chosen, width, _ignore)
        if global_generators() == generators and probe.repeats(*again):
            return num_envs
    except Exception as error:
        if isinstance(error, MismatchError) or (is_served and not isinstance(error, MixedWorldsError)):
            raise  # these might not show again
        # Code that knows only one world may fail on several. Any other fault shows again when they play alone.
        _Rollout(policy, env, seeds, None, strengths).run(chosen, 1, _ignore)
    restore_generators(generators)
    tell_once(
        type(own[0]),
        f"Episodes play one at a time, which is slow. {' or '.join(type(each).__name__ for each in own)} keeps state, "
        "or draws random numbers, of its own. To play many, use `memory`, and `key` or `turn.draws`.",
    )
    return 1


def kept_apart(policy: Policy, env: BatchedEnv, episodes: int = 100) -> Policy:
    """`policy`, or a copy that keeps to one world if it or an attack in `env` plays differently side by side.

    Searches, training against it and the recording of its episodes then all give it one world at a time. It is checked
    as thoroughly as for a run of so many `episodes`.
    """
    seeds = episode_seeds(0, np.arange(min(max(episodes, _FEWEST_SIDE_BY_SIDE), 1000)))
    if checked_num_envs(policy, env, seeds, None) == 1:
        policy = copy.copy(policy)
        policy.most_worlds = 1
    return policy


def play(
    policy: Policy,
    env: BatchedEnv,
    seeds: np.ndarray,
    num_envs: int | None = None,
    watch: Watch | None = None,
    strengths: np.ndarray | None = None,
) -> Played:
    """Play the episodes with these `seeds`, with the results that a plain PettingZoo loop over them would have.

    `watch(step, before)` sees each step with the one before it, and each reset with None. Where instances of somebody
    else's environment play side by side, it sees them after they have been checked, and without their observations.
    `strengths` [E] gives each episode its own strength of the attack that `env` is, from 0 up to the one that it was
    built with.
    """
    rollout = _Rollout(policy, env, seeds, watch, strengths)
    rollout.play_all(num_envs)
    return rollout.played


@checking_worlds()
def play_checked(
    policy: Policy,
    env: BatchedEnv,
    seeds: np.ndarray,
    num_envs: int | None = None,
    watch: Watch | None = None,
    strengths: np.ndarray | None = None,
) -> tuple[Played, Repetition]:
    """As `play`, and find out whether a seed decides its episode, which pairing needs, by playing some again."""
    suspects = [each for each in policy.functions if not (each.pure or each.has_reset or each.is_random)]
    num_envs = checked_num_envs(policy, env, seeds, num_envs, strengths)
    for function in suspects:
        function.calls = []
    try:
        rollout = _Rollout(policy, env, seeds, watch, strengths)
        width, adapter = rollout.play_all(num_envs), adapter_in(env)
        played = Played(*(column.copy() for column in rollout.played))
        is_ours = not (adapter or env.is_foreign or _unkeyed(*chain(env)))
        is_env_known = is_ours and all(each.pure for each in functions_in(env))
        is_known = policy.keyed and is_env_known if adapter is None else width > 1
        if env.repeatable and (is_known or rollout.repeats([0, *rollout.sample(2)], width)):
            return played, "repeats"
        # Calls to a subclass or a server are not recorded, so it is blamed only if the environment cannot be the cause.
        is_excused = all(each.sampled or each.has_reset for each in _unchecked(policy))
        is_to_blame = env.repeatable and is_env_known and not is_excused
        remembers = is_to_blame or not all(each.answers_as_before() for each in suspects)
        return played, "policy_remembers" if remembers else "differs"
    finally:
        for function in suspects:
            function.calls = None
