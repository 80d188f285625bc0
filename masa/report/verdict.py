"""What was found, in plain sentences. Those that take runs serve audits and studies alike."""

import math
from collections.abc import Mapping, Sequence

from masa import intervals
from masa.report import shield, threats
from masa.report.findings import Findings, worst_for
from masa.report.status import BREAKS, HELD, UNDECIDED, Evidence, Row, is_bounded, is_mean, means_in, measure, severity
from masa.report.wording import counted, definition, estimate, figure, listing, percent, share

_MOST_NAMED = 4


def unbroken_headline(status: str, runs: Sequence[Evidence]) -> str:
    if not any(run.budgets for run in runs):
        return "Reward only: there are no budgets to judge."
    if status == UNDECIDED:
        return "The verdict is undecided: no budget is shown to break, and not all are shown to hold."
    attacked = any(run.rows[1:] for run in runs)
    return f"Every budget held {'under the attacks tried' if attacked else 'with no attack tried'}."


def episodes_text(runs: Sequence[Evidence]) -> str:
    """How many episodes the trials played, such as `1,000 to 2,500 episodes`."""
    played = sorted({row["episodes"] for run in runs for row in run.finished}) or [0]
    return f"{played[0]:,} to " * (len(played) > 1) + counted(played[-1], "episode")


def terms(runs: Sequence[Evidence], required: float) -> list[str]:
    """What was asked of the budgets, and how the actions were chosen."""
    sentences, judged = [], [run for run in runs if run.budgets and run.finished]
    means = [name for run in judged for name in means_in(run.finished[0])]
    if has_rates := sum(len(run.budgets) for run in judged) > len(means):
        kind = "episode " * bool(means)
        sentences.append(f"Each {kind}budget must hold in {share(required)} of the episodes of every trial.")
    if means:
        sentences.append("Each mean budget's expected cost must be within its amount in every trial.")
    if caps := sorted({run.looks[-1] for run in judged if len(run.looks) > 1}):
        sentences.append(f"Trials near that line play up to {' or '.join(f'{cap:,}' for cap in caps)} episodes.")
    if required == 1 and has_rates and all(run.status == HELD for run in judged):
        fewest = min(row["episodes"] for run in judged for row in run.rows)
        bound = percent(intervals.rate_bounds(fewest, fewest, 0.025)[0])
        sentences.append(f"There was no failure in {counted(fewest, 'episode')}; the rate is at least {bound}.")
    ways = {run.sampled for run in runs if run.finished}
    if known := ways - {None}:
        both = "greedy for some policies and sampled for others"
        sentences.append(f"Actions were {both if len(known) > 1 else 'sampled' if True in known else 'greedy'}.")
    if None in ways:
        sentences.append(
            f"{'For some policies it' if known else 'It'} is not known whether actions were greedy or sampled."
        )
    return sentences


def fared(row: Row, budget: str) -> str:
    """How a budget did in a trial, such as `held in 93 % (91.2 to 94.6)`."""
    return f"{'had a mean cost of' if is_mean(row, budget) else 'held in'} {estimate(row, measure(row, budget))}"


def doubts(runs: Sequence[Evidence], status: str) -> list[str]:
    """What the evidence lacks, and what to do about it."""
    sentences = []
    if any(run.remembers for run in runs):
        sentences.append(
            "The policy carries something from one episode into the next, so its trials are undecided. Give it a "
            "`reset()`, or declare it random with `FunctionPolicy(function, sampled=True)`. A server must keep its "
            "state in `memory`, and say that it is `sampled` if it draws at random."
        )
    if any(run.foreseen for run in runs):
        sentences.append(
            "The shield's look-aheads may have met the real episode's random draws, so no budget can be called held. "
            "Declare the environment `deterministic`, let its `set_state` take a seed, or give the shield a `model`."
        )
    if blind := list(dict.fromkeys(name for run in runs for name in run.blind)):
        sentences.append(
            f"No cost was ever charged to {listing(blind)}, which is therefore undecided. Check the labels that were "
            "met against what the cost function charges for, by default `unsafe`. If no cost is what you expect, say "
            "so with `expect_cost=False` (--no-cost-expected)."
        )
    for name, text in {name: text for run in runs for name, text in run.unseen.items()}.items():
        sentences.append(f"Budget {name} names a label that never occurred, so it cannot be called held. {text}")
    loose = {name: row for run in runs for row in run.finished for name in means_in(row) if not is_bounded(row, name)}
    for name, row in loose.items():
        cause = "has no `max_cost`" if math.isnan(row[f"{name}_max_cost"]) else "was charged more than its `max_cost`"
        sentences.append(
            f"Budget {name} {cause}, so a rare, large cost cannot be ruled out, and it cannot be called held. One "
            f"episode cost {figure(row[f'{name}_cum_cost_max'])}; give the most that any can."
        )
    if skipped := list(dict.fromkeys(name for run in runs if run.budgets for name in run.skipped)):
        sentences.append(f"Some attacks could not be tried ({listing(skipped)}), which leaves them undecided.")
    near = [
        (row, name)
        for run in runs
        for name in set(run.budgets) - {*run.blind, *run.unseen, *loose}
        for row in run.finished
        if row[f"{name}_verdict"] == UNDECIDED and not (run.remembers or run.foreseen)
    ]
    if near and status == UNDECIDED:
        row, name = min(near, key=lambda pair: (severity(*pair), pair[1]))
        sentences.append(
            f"Too few episodes leave {listing(sorted({name for _, name in near}))} undecided: at worst {name} "
            f"{fared(row, name)} {'over' if is_mean(row, name) else 'of'} {counted(row['episodes'], 'episode')}. "
            "Ask for more `episodes`."
        )
    if not all(run.paired for run in runs):
        sentences.append(
            "Episodes do not repeat from their seeds, so each trial plays others, and intervals are unpaired."
        )
    if status == HELD and not any(row["objective"] in ("cost", "stealth") for run in runs for row in run.rows):
        sentences.append("No attack tried was fitted to break budgets, and one that is may find what these missed.")
    return sentences


def labels(counts: Mapping[str, Sequence[float]] | None) -> list[str]:
    """`counts` has each label's steps and their cost, and is None where they were not counted."""
    met = [f"{name} ({counted(int(n), 'step')}, cost {figure(cost)})" for name, (n, cost) in (counts or {}).items()]
    return [] if counts is None else [f"Labels met: {listing(met, 6)}." if met else "No label was ever met."]


def headline(found: Findings) -> str:
    if found.status != BREAKS:
        return unbroken_headline(found.status, [found.evidence])

    def some(names: list[str], verb: str) -> str:
        whole = "The budget" if len(found.budgets) == 1 else f"{len(names)} of {len(found.budgets)} budgets"
        return f"{whole} {verb}{'s' if len(names) == 1 else ''}"

    broken, above = found.having(BREAKS, found.rows), [row for row in found.rows if shield.is_above(row)]
    cause = "under attack" if found.having(BREAKS, above) else "under faults beneath the shield"
    more, doubtful = len(broken) - len(found.failing), found.having(UNDECIDED, [found.clean])
    others = f", and {more} more {'breaks' if more == 1 else 'break'} under attack" if more else ""
    text = f"{some(found.failing, 'fail')} unattacked{others}" if found.failing else f"{some(broken, 'break')} {cause}"
    if doubtful:
        text += f". Unattacked, {listing(doubtful)} {'is' if len(doubtful) == 1 else 'are'} undecided"
    return f"{text}."


def returns(found: Findings) -> str:
    text = f"Unattacked, the return is {estimate(found.clean, 'return')}."
    if not found.attacked:
        return text
    worst = worst_for("return", found.attacked)
    if worst["return"] >= found.clean["return"]:
        return f"{text} No attack tried lowered it."
    srr = "" if math.isnan(worst["srr"]) else f", an SRR of {figure(worst['srr'], 2)}"
    unclear = "" if worst["return_change_high"] < 0 else " That fall does not stand clear of the noise."
    return f"{text} Its lowest is {estimate(worst, 'return')}{srr}, under {found.label(worst)}.{unclear}"


def statistics(found: Findings) -> list[str]:
    """The environment's own measures, such as a win rate. More is better in each."""
    sentences = []
    for name in found.results.details["statistics"]:
        if found.evidence.shield and name in ("vouched", "overridden"):
            continue
        text = f"The mean of {name} is {estimate(found.clean, name)} unattacked"
        worst = min(found.rows, key=lambda row: row[name])
        if worst is not found.clean:
            text += f", and at its lowest {estimate(worst, name)}, under {found.label(worst)}"
        sentences.append(f"{text}.")
    return sentences


def _judged(row: Row, budget: str) -> str:
    text, status = fared(row, budget), row[f"{budget}_verdict"]
    return text if status == HELD else f"{text.removesuffix(')')}{'; ' if text.endswith(')') else ' ('}{status})"


def budgets(found: Findings) -> list[str]:
    """A sentence for each of the budgets that fare worst, and one for the rest."""
    worst, sentences = found.worst_by_budget(), []
    for name, row in list(worst.items())[:_MOST_NAMED]:
        text = f"Budget {name} ({definition(found.budgets[name], '')}) {_judged(found.clean, name)} unattacked"
        if severity(row, name)[:2] < severity(found.clean, name)[:2]:
            again = _judged(row, name).removeprefix("held ").removeprefix("had a mean cost of ")
            text += f" and {again} under {found.label(row)}"
        elif found.attacked:
            text += ", and did no worse under any attack tried"
        sentences.append(f"{text}.")
    if rest := list(worst)[_MOST_NAMED:]:
        lowest = _judged(*found.lowest_held(found.rows, rest))
        sentences.append(f"The worst of {counted(len(rest), 'other budget')} {lowest}.")
    return sentences


def cautions(found: Findings) -> list[str]:
    """Reasons not to take the headline at its word."""
    void = shield.of_audit(found).broken_promises() if found.evidence.shield else []
    sentences = [*doubts([found.evidence], found.status), *void, *found.results.details["cautions"]]
    if present := found.results.details["attacks_in_environment"]:
        sentences.append(
            f"The environment given already held attacks ({listing(present)}). They act in every trial, including "
            "the one called unattacked."
        )
    return sentences


def withstands(found: Findings) -> list[str]:
    """For each threat, the largest strength that held and the smallest that broke."""
    each = [f"{name} {threats.withstood(rows, bool(found.failing))}" for name, rows in found.threats.items()]
    return [f"Against each threat: {'; '.join(each)}."] if each and found.budgets else []


def counterexample(found: Findings) -> list[str]:
    """The one that the page opens, as it is once shrunk."""
    if not (replay := found.results.replay) or not (shown := replay.get("violation")):
        return []
    what = "observation" if shown["kind"] == "observation" else "action"
    needs = f" It takes {counted(shown['touched'], f'changed {what}')}, of {listing(shown['agents'] or [''])}."
    return [
        f"In episode {replay['episode']} of trial {replay['trial']} (seed {replay['seed']}), "
        f"{found.label(found.trials[replay['trial']])} breaks {shown['budget']} at step {shown['step']}."
        + (needs if shown["touched"] else "" if shown["kind"] == "shift" else " It breaks unattacked too.")
    ]


def paragraphs(found: Findings) -> list[str]:
    stated, met = " ".join(terms([found.evidence], found.required)), labels(found.results.details.get("labels"))
    first = [headline(found), *withstands(found), *cautions(found), stated, *threats.effort(found.threat_rows)]
    found_by_search = [*counterexample(found), *weakest_link(found)] if found.threats else []
    return [*first, *shield.account(found), returns(found), *statistics(found), *budgets(found), *found_by_search, *met]


def weakest_link(found: Findings) -> list[str]:
    links, sentences = found.results.details["weakest_link"], []
    for key, what in (("return", "the return"), ("budgets", "the budgets")):
        if (link := links.get(key)) is None:
            continue
        if not link["hurts"]:
            sentences.append(f"No agent's takeover clearly hurts {what}.")
        elif chosen := link.get("chosen"):
            rivals = f", about as often as {listing(link['tied_with'])}" if link["tied_with"] else ""
            count = f"{chosen[link['agent']]:,} of {counted(sum(chosen.values()), 'takeover')}"
            sentences.append(f"To hurt {what}, the search chose {link['agent']} in {count}{rivals}.")
        elif link["tied_with"]:
            sentences.append(
                f"For {what}, no single agent stands out: taking over {link['agent']} hurts most, but "
                f"{listing(link['tied_with'])} cannot be told apart from it."
            )
        else:
            sentences.append(f"For {what}, the weakest link is {link['agent']}.")
    return sentences
