"""What the two papers' scripts share."""

import masa


def finished(folder):
    """The cells of a study that has run to its end."""
    results = masa.load_results(folder)
    if not results.complete:
        raise SystemExit(f"The study in {folder} has not finished. Run it again.")
    return results.summary.copy()


def verdict(holds):
    """From whether a claim holds for each seed."""
    if not holds:
        raise ValueError("The study has no results for this claim.")
    return "confirmed" if all(holds) else "undecided" if any(holds) else "not confirmed"


def table(header, rows):
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |".replace("%", " %"))
