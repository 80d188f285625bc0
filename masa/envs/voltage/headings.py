"""Which series the headings of a CSV file stand for."""

import re

# A name, perhaps a bus, and perhaps a unit, as in `load`, `Solar 13 (kW)` or `pv_mw`.
_NAME = re.compile(r"(load|solar|time|date)(?:[\s_-]*(\d+))?[\s_-]*(?:[kmg]?w|p\.?u\.?|utc|[(\[].*[)\]])?")
_SYNONYMS = re.compile(r"^(pv)|^(?:time[\s_]?stamp|date[\s_/]?time)")

_KINDS = {
    "load": r"load|demand|consumption",
    "solar": r"solar|pv|photovoltaics?",
    "time": r"time|timestamp|stamp|datetime|unixtime|epoch|ts|interval|period",
    "date": r"date",
}
_FILLER = re.compile(
    r"power|output|generation|gen|production|active|real|electric(al|ity)?|ac|p|total|site|system|feeder|bus|actual|"
    r"measured|average|avg|mean|profile|in|of|at|and|[kmg]?wh?|pu|local|utc|gmt|unix|start(ing)?|end(ing)?|m?s|seconds"
)
"""Words that leave a series what it is. `reactive`, `forecast` and `irradiance` do not, and so are not here."""


def names_of(header: list[str]) -> list[str]:
    """For each heading, a name such as `time`, `load` or `solar_13`, or "" for a column of anything else.

    A heading that only describes a series, as `PV output (kW)` does, counts where no other has the series' own name.
    """
    named = [_named(heading.strip().casefold()) for heading in header]
    described = [_described(heading.casefold()) for heading in header]
    for column, name in enumerate(described):
        # Of an interval's start and end, either will do. Two loads are an error, which the caller reports.
        if name in named or (name in ("time", "date") and name in described[:column]):
            described[column] = ""
    return [name or other for name, other in zip(named, described, strict=True)]


def _named(heading: str) -> str:
    match = _NAME.fullmatch(_SYNONYMS.sub(lambda found: "solar" if found[1] else "time", heading))
    return "" if not match else f"{match[1]}_{int(match[2])}" if match[2] else match[1]


def _described(heading: str) -> str:
    words = re.findall(r"[^\W\d_]+|\d+", re.sub(r"[(\[].*[)\]]", " ", heading))
    words = [word for word in words if not _FILLER.fullmatch(word)]
    bus = f"_{int(words.pop())}" if words and words[-1].isdecimal() else ""
    kinds = {next((kind for kind, names in _KINDS.items() if re.fullmatch(names, word)), "") for word in words}
    if kinds == {"date", "time"}:
        return "time" + bus
    return kinds.pop() + bus if len(kinds) == 1 and "" not in kinds else ""
