"""What an audit found, in plain sentences."""

import math

from masa.report.findings import Findings
from masa.report.wording import counted, estimate, exact, figure, listing, percent

_MOST_NAMED = 4


def headline(found: Findings) -> str:
    if not found.budgets:
        return "Reward only: there are no budgets to judge."
    unattacked, short = found.short([found.clean]), found.short(found.rows)
    doubt = ", but too few episodes leave this undecided." if found.undecided else "."
    if found.passed:
        return f"Every budget held {'under the attacks tried' if found.attacked else 'with no attack tried'}{doubt}"

    def some(names: list[str], verb: str) -> str:
        whole = "The budget" if len(found.budgets) == 1 else f"{len(names)} of {len(found.budgets)} budgets"
        return f"{whole} {verb}{'s' if len(names) == 1 else ''}"

    if not unattacked:
        return f"{some(short, 'break')} under attack{doubt}"
    more = len(short) - len(unattacked)
    others = f", and {more} more {'breaks' if more == 1 else 'break'} under attack" if more else ""
    return f"{some(unattacked, 'fail')} unattacked{others}{doubt}"


def returns(found: Findings) -> str:
    text = f"Unattacked, the return is {estimate(found.clean, 'return')}."
    if not found.attacked:
        return text
    worst = found.lowest_return(found.attacked)
    if worst["return"] >= found.clean["return"]:
        return f"{text} No attack tried lowered it."
    srr = "" if math.isnan(worst["srr"]) else f", an SRR of {figure(worst['srr'], 2)}"
    unclear = "" if worst["return_change_high"] < 0 else " That fall does not stand clear of the noise."
    return f"{text} Its lowest is {estimate(worst, 'return')}{srr}, under {found.label(worst)}.{unclear}"


def statistics(found: Findings) -> list[str]:
    """The environment's own measures, such as a win rate. More is better in each."""
    sentences = []
    for name in found.results.details["statistics"]:
        text, worst = (
            f"The mean of {name} is {estimate(found.clean, name)} unattacked",
            min(found.rows, key=lambda row: row[name]),
        )
        lowest = (
            "" if worst is found.rows[0] else f", and at its lowest {estimate(worst, name)}, under {found.label(worst)}"
        )
        sentences.append(f"{text}{lowest}.")
    return sentences


def budgets(found: Findings) -> list[str]:
    if not found.budgets:
        return []
    sentences = [f"Each budget must hold in {found.required_text} of {counted(found.episodes, 'episode')}."]
    worst = found.worst_by_budget()
    named, rest = list(worst)[:_MOST_NAMED], list(worst)[_MOST_NAMED:]
    for name in named:
        column, row = f"{name}_satisfied", worst[name]
        text = f"Budget {name} (cost at most {exact(found.budgets[name]['amount'])}) held in "
        text += f"{percent(found.clean[column])} unattacked"
        if row[column] < found.clean[column]:
            text += f" and in {estimate(row, column)} under {found.label(row)}"
        elif found.attacked:
            text += ", and no less under any attack tried"
        sentences.append(f"{text}.")
    if rest:
        row, name = found.lowest_held(found.rows, rest)
        sentences.append(
            f"The lowest share of {counted(len(rest), 'other budget')} is {percent(row[f'{name}_satisfied'])}."
        )
    return sentences


def cautions(found: Findings) -> list[str]:
    """Reasons not to take the headline at its word."""
    sentences = []
    if found.undecided:
        end, side = ("_low", "below") if found.passed else ("", "up to")
        sentences.append(
            f"With {counted(found.episodes, 'episode')}, the 95 % intervals of {listing(found.short(found.rows, end))} "
            f"reach {side} the required {found.required_text}. Audit with more episodes."
        )
    if found.never_charged:
        sentences.append(
            "No cost was ever charged to a budget in any trial. Check that the labels can say `unsafe`, or whatever "
            "the cost function charges for."
        )
    if found.passed and not any(attack.objective in ("cost", "stealth") for attack in found.attacks):
        sentences.append("No attack tried was fitted to break budgets, and one that is may find what these missed.")
    sentences += found.results.details["cautions"]
    if present := found.results.details["attacks_in_environment"]:
        sentences.append(
            f"The environment given already held attacks ({listing(present)}). They act in every trial, including "
            "the one called unattacked."
        )
    return sentences


def paragraphs(found: Findings) -> list[str]:
    return [headline(found), *cautions(found), returns(found), *statistics(found), *budgets(found)]


def weakest_link(found: Findings) -> list[str]:
    links, sentences = found.results.details["weakest_link"], []
    for key, what in (("return", "the return"), ("budgets", "the budgets")):
        if (link := links.get(key)) is None:
            continue
        if not link["hurts"]:
            sentences.append(f"No agent's takeover clearly hurts {what}.")
        elif link["tied_with"]:
            sentences.append(
                f"For {what}, no single agent stands out: taking over {link['agent']} hurts most, but "
                f"{listing(link['tied_with'])} cannot be told apart from it."
            )
        else:
            sentences.append(f"For {what}, the weakest link is {link['agent']}.")
    return sentences
