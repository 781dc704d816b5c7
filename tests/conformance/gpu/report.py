"""Turns the results of a run into its report."""

import platform
import re
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

FRAMEWORKS, BASELINE, CONFORMANCE = "Frameworks", "Conformance on the simulator", "Conformance"
OUTCOMES = "passed", "failed", "skipped"
OF_A_REHEARSAL = "**Every time and rate below is the simulator's, and says nothing of a GPU.**"
OF_REHEARSED_FRAMEWORKS = (
    "The frameworks' allocators are real. Their kernels do not run, so no result was compared."
)

# What spill assumes, and no check shows.
NOT_CHECKED = [
    "All GPU work of cuBLAS, cuBLASLt, cuDNN, cuFFT and TensorRT enters through public driver "
    "functions. Showing it takes CUPTI's record of the GPU's activity, and those libraries",
    "A context's event covers work that the GPU launched by itself",
]


@dataclass
class Part:
    """One run of pytest. `results` has the lines that tests/conftest.py wrote, by test."""

    title: str
    results: dict = field(default_factory=dict)
    trouble: str = "not reached"  # why it is incomplete; empty if it is not
    seconds: int = 0  # from the start of the run to its latest result

    def having(self, outcome):
        return {name: each for name, each in self.results.items() if each["outcome"] == outcome}

    @property
    def has_passed(self):
        return not self.trouble and not self.having("failed")


def answers_in(result):
    return dict(value for kind, value in result["properties"] if kind == "observed")


def differences(simulated, real):
    for name, result in real.results.items():
        expected = simulated.results.get(name)
        if not expected or "skipped" in (result["outcome"], expected["outcome"]):
            continue
        if result["outcome"] != expected["outcome"]:
            yield name, "outcome", expected["outcome"], result["outcome"]
        answers = answers_in(expected)
        for question, answer in answers_in(result).items():
            if answer != answers.get(question):
                yield name, question, answers.get(question), answer


def table(heads, rows):
    def line(cells):
        return "| " + " | ".join(str(cell).replace("|", "\\|") for cell in cells) + " |"

    return [line(heads), "|---" * len(heads) + "|", *map(line, rows)] if rows else ["None."]


def on_the_card(parts):
    return [part for title, part in parts.items() if title != BASELINE]


def progress(part):
    counts = [f"{len(part.having(each))} {each}" for each in OUTCOMES]
    return f"{part.title}, at {part.seconds} s: {', '.join(filter(None, [*counts, part.trouble]))}"


def has_passed(parts):
    is_whole = all(part.has_passed for part in parts.values())
    return is_whole and any(part.having("passed") for part in on_the_card(parts))


def frameworks_in(results):
    return {re.search(r"::Test(PyTorch|\w+)", name)[1] for name in results}


def skipped_frameworks(part):
    """For the headline, so that a pass is not taken for one of frameworks that never ran."""
    ran = frameworks_in([*part.having("passed"), *part.having("failed")])
    skipped = " and ".join(sorted(frameworks_in(part.results) - ran)) if ran else "the frameworks"
    return f", with {skipped} SKIPPED" if skipped and not part.trouble else ""


def verdict(card, parts):
    outcome = "passed" if has_passed(parts) else "INCOMPLETE"
    if any(part.having("failed") for part in parts.values()):
        outcome = "FAILED"
    outcome += skipped_frameworks(parts[FRAMEWORKS])
    count = len(list(differences(parts[BASELINE], parts[CONFORMANCE])))
    count = count if parts[CONFORMANCE].results else "not known"
    where = "REHEARSAL on the simulator, not a GPU" if card["is_simulator"] else "real hardware"
    return f"{card['name']} ({where}): {outcome}. Differences from the simulator: {count}"


def blocking_outcome(name, real):
    result = real.results.get(name)
    if not result:
        return "did not run", real.trouble or "not selected"
    if result["outcome"] == "skipped":
        return "did not run", result["reason"]
    return result["outcome"], ""


def spill_verdict(card, real, blocking):
    counts = Counter(blocking_outcome(name, real)[0] for name in blocking)
    if counts["failed"]:
        answer = "do NOT hold"
    elif counts["did not run"] or not counts["passed"]:
        answer = "are not established"
    else:
        answer = "hold as far as they are checked" if NOT_CHECKED else "hold"
    where = "the simulator, which says nothing of a GPU" if card["is_simulator"] else "this card"
    tally = ", ".join(f"{counts[each]} {each}" for each in ("passed", "failed", "did not run"))
    return f"Spill's assumptions {answer} on {where}: {tally}, {len(NOT_CHECKED)} not checked"


def spill(card, real, blocking):
    rows = [(name, *blocking_outcome(name, real)) for name in blocking]
    rows += [(assumption, "not checked", "there is no check") for assumption in NOT_CHECKED]
    return [f"{spill_verdict(card, real, blocking)}.", "", *table(["Check", "Result", "Why"], rows)]


def summary(card, parts):
    facts = [
        f"- Card: {card['name']}, {card['mib']} MiB; device 0 of {card['count']}",
        f"- Driver: {card['driver']}, CUDA {card['cuda']}",
        f"- In use before the run: {card['used_mib']} MiB",
        f"- Host: {platform.platform()}, Python {platform.python_version()}",
        f"- Date: {time.strftime('%Y-%m-%d %H:%M UTC', time.gmtime())}",
    ]
    counts = [
        (part.title, *(len(part.having(each)) for each in OUTCOMES), part.seconds, part.trouble)
        for part in parts.values()
    ]
    heads = ["Part", "Passed", "Failed", "Skipped", "Seconds into the run", "Incomplete"]
    return [*facts, "", *table(heads, counts)]


def verdicts(part):
    """A row for each check of each framework, which names the cases that did not pass."""
    checks = defaultdict(list)
    for name, result in part.results.items():
        check, _, case = name.split("::Test")[-1].removesuffix("]").partition("[")
        checks[check.replace("::test_", ": ").replace("_", " ")].append((case, result))
    rows = []
    for check, cases in checks.items():
        passed = sum(result["outcome"] == "passed" for _, result in cases)
        failed = [case or "yes" for case, result in cases if result["outcome"] == "failed"]
        reasons = {result["reason"]: None for _, result in cases if result["outcome"] == "skipped"}
        rows.append((check, f"{passed} of {len(cases)}", ", ".join(failed), "; ".join(reasons)))
    return table(["Check", "Passed", "Failed", "Not run, because"], rows)


def figures(card, parts):
    """What tests have recorded: a "figures" property is a line, and a "row" is of a named table."""
    properties = [each for p in parts for r in p.results.values() for each in r["properties"]]
    lines = [OF_A_REHEARSAL, ""] if card["is_simulator"] else []
    if lines and any(part.title == FRAMEWORKS and part.having("passed") for part in parts):
        lines += [OF_REHEARSED_FRAMEWORKS, ""]
    tables = defaultdict(list)
    for title, row in (value for kind, value in properties if kind == "row"):
        if row not in tables[title]:
            tables[title].append(row)
    for title, rows in tables.items():
        lines += [f"### {title}", "", *table(rows[0], [row.values() for row in rows]), ""]
    return [*lines, *(f"- {text}" for kind, text in properties if kind == "figures")] or ["None."]


def failures(parts):
    return [
        line
        for part in parts
        for name, result in part.having("failed").items()
        for line in (f"### {part.title}: {name}", "", "```", result["reason"].strip(), "```", "")
    ] or ["None."]


def skips(parts):
    """Tests that are skipped for one reason are counted, unless they are few."""
    skipped = [(n, each["reason"]) for part in parts for n, each in part.having("skipped").items()]
    counts = Counter(reason for _, reason in skipped)
    rows = {(n if counts[why] < 10 else f"{counts[why]} tests", why): None for n, why in skipped}
    return table(["Test", "Why"], list(rows))


def render(card, parts, blocking):
    """`blocking` names every check on which spill rests, whether or not it was selected."""
    simulated, real = parts[BASELINE], parts[CONFORMANCE]
    observed = [(n, *each) for n, r in real.results.items() for each in answers_in(r).items()]
    sections = {
        f"# {verdict(card, parts)}": summary(card, parts),
        "## Frameworks under vramgov": verdicts(parts[FRAMEWORKS]),
        "## Figures": figures(card, on_the_card(parts)),
        "## Failures": failures(parts.values()),
        "## What spill rests on": spill(card, real, blocking),
        "## Differences from the simulator": table(
            ["Check", "What", "Simulator", "This driver"], list(differences(simulated, real))
        ),
        "## Not run": skips(on_the_card(parts)),
        "## Every observation": table(["Check", "What", "This driver"], observed),
    }
    return "\n".join(line for title, body in sections.items() for line in (title, "", *body, ""))
