"""The answer of `fix`, for the terminal and as JSON."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from math import inf
from pathlib import Path

from receipt_gap.service.graph import effects_of
from receipt_gap_commands.fix.advice import Elsewhere
from receipt_gap_commands.fix.answer import Answer, Fix, Status, WorstJob
from receipt_gap_commands.fix.changes import Change, Changes
from receipt_gap_commands.fix.ranking import STUCK, PossibleHarms
from receipt_gap_workflow.harms import DUPLICATE, HARMS
from receipt_gap_workflow.present import before_after, wording
from receipt_gap_workflow.stats.before_after import FigureChange, Observed
from receipt_gap_workflow.stats.figures import limited_figure
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.measures import measure_behind
from receipt_gap_workflow.study.possible import LOST, EffectHarm, Possible
from receipt_gap_workflow.text import SCREEN_LINES, Json, counted, listed, wrapped
from receipt_gap_workflow.units import rough_duration

_Room = tuple[int, int]  # the most changed paths to show, and the most figures that are no worse
# The room for the recommendation, and for each alternative. The first row that fits is used.
_ROOMS = (
    ((16, 12), (8, 6)),
    ((12, 8), (6, 3)),
    ((10, 6), (4, 2)),
    ((10, 2), (2, 2)),
    ((10, 2), (2, 1)),
)
_MOST_NAMES = 5
_CAN_BE = {LOST: "lost", STUCK: "blocked by a dead worker's claim"}
_CONDITIONS = {
    Possible.YES: "",
    Possible.IF_UNSTATED: " through faults that the study leaves unstated",
    Possible.UNKNOWN: ", depending on what the study leaves out",
}


def answer_text(answer: Answer, title: str, results: Path) -> str:
    """Write the answer, on one screen if that can be done without hiding anything worse."""
    for room in _ROOMS:
        paragraphs = [[wrapped(f"{title}: {headline(answer)}")], *_details(answer, results, *room)]
        text = "\n\n".join("\n".join(lines) for lines in paragraphs)
        if len(text.split("\n")) < SCREEN_LINES:  # which leaves a line to name a saved study
            break
    return text


def _details(
    answer: Answer, results: Path, room_for_first: _Room, room_for_others: _Room
) -> Iterator[list[str]]:
    """Yield the lines of each paragraph after the headline."""
    today = answer.today
    for fix in answer.fixes[:1]:
        heading = "Recommended:" if answer.status is Status.FIXED else "The closest:"
        yield [heading, *_fix_lines(answer, fix, *room_for_first)]
    for number, fix in enumerate(answer.fixes[1:], start=1):
        heading = f"Alternative {number}, {fix.distinction}:"
        yield [heading, *_fix_lines(answer, fix, *room_for_others)]
    if not answer.fixes:
        sentences = [*_harms_seen(today), *_limit_sentences(today, today)]
        yield list(map(wrapped, [*sentences, _remaining(today, answer.possible_today)]))
    if answer.advice.elsewhere:
        yield [wrapped(_elsewhere_text(today, answer.advice.elsewhere))]
    jobs = counted(len(today.study.seeds) * today.case.setting.world.jobs, "job")
    tried = f"Tried {counted(answer.candidates, 'candidate')}."
    basis = f"The figures are the model's, from {jobs} on fresh seeds."
    yield [wrapped(f"{tried} {basis}"), f"Report: {results / layout.REPORT}"]


def headline(answer: Answer) -> str:
    """Say how the search ended."""
    require = answer.best.summary.require
    unmet = wording.deciding_limits(require) if require else ""
    larger_budget = "A larger --budget searches further."
    match answer.status:
        case Status.FIXED:
            words = {
                None: "it has no `require`, so this fix is the one that leaves the fewest harms.",
                "meets": "it meets its limits as it is. This fix lessens other harms.",
            }.get(answer.today.verdict, "with this fix it meets its limits.")
            cut_short = f" The search stopped at its budget. {larger_budget}"
            return words + cut_short if answer.advice.is_cut_short else words
        case Status.NO_CHANGE_NEEDED if require:
            return "no change is needed. It meets its limits."
        case Status.NO_CHANGE_NEEDED:
            return "no change is needed. The search saw no harm often enough to act on."
        case Status.NOT_ENOUGH if require:
            return f"NO FIX. Nothing that the search may change is enough for: {unmet}."
        case Status.NOT_ENOUGH:
            return "NO FIX. Nothing that the search may change lessens its harms."
        case Status.OUT_OF_BUDGET:
            left = f"met: {unmet}" if require else "ended every harm"
            return f"UNFINISHED. The search stopped at its budget before it {left}. {larger_budget}"
    assert require
    reason = wording.to_decide(require) if require.verdict == "undecided" else "they fail it"
    return f"UNDECIDED. Fresh seeds do not show that it meets: {unmet} ({reason})."


def _fix_lines(answer: Answer, fix: Fix, most_paths: int, most_figures: int) -> Iterator[str]:
    today, is_first = answer.today, fix is answer.fixes[0]
    yield from (wrapped(f"- {sentence}", "  ") for sentence in instructions(fix.changes))
    inputs = fix.inputs
    yield from (wrapped(before_after.input_text(each), "    ") for each in inputs[:most_paths])
    if rest := len(inputs[most_paths:]):
        yield f"    ... and {rest:,} more, which --json lists."
    figures = _chosen_figures(fix, most_figures)
    yield from (f"  {line}" for line in before_after.figure_lines(figures))
    worse = _newly_possible(answer.possible_today, fix)
    sentences = [
        *_worst_job_sentences(*fix.worst_job),
        *_limit_sentences(today, fix.observed),
        *caveats(fix.changes),
        *(_ruled_out(answer.possible_today, fix) if is_first else ()),
        *([f"WORSE: {'; '.join(worse)}."] if worse else []),
        _remaining(fix.observed, fix.possible, says_why=is_first),
    ]
    yield from (wrapped(sentence, "  ") for sentence in sentences)


def _worst_job_sentences(before: WorstJob, after: WorstJob) -> Iterator[str]:
    """Say if a job can now take longer or send more, which a run with no outage does not show."""
    clauses = []
    if after.seconds > before.seconds:
        time = rough_duration(after.seconds) if after.seconds < inf else "any time"
        clauses.append(f"take {time} (was {rough_duration(before.seconds)})")
    if after.sends > before.sends:
        sends = f"{after.sends:,.0f}" if after.sends < inf else "any number of"
        clauses.append(f"make {sends} sends (was {before.sends:,.0f})")
    if clauses:
        yield f"At worst, as in an outage, a job can now {' and '.join(clauses)}."


def _harms_seen(observed: Observed) -> Iterator[str]:
    assert observed.summary.jobs
    shares = {harm: observed.summary.jobs.per_job[harm.jobs].mean for harm in HARMS.values()}
    seen = [f"{wording.per_million(n)} {harm.adjective}" for harm, n in shares.items() if n]
    if seen:
        yield f"Per million jobs: {listed(seen)}."


def _limit_sentences(today: Observed, after: Observed) -> Iterator[str]:
    """Give each limit that is not met, and each newly met one that has no row among the harms."""
    for limit, judged in after.verdicts.items():
        has_row = any(harm.jobs == measure_behind(limit.measure) for harm in HARMS.values())
        if judged.verdict != "meets" or not (has_row or today.verdicts[limit].verdict == "meets"):
            figures = (limited_figure(side.summary, limit) for side in (today, after))
            values = dict.fromkeys(wording.limited_amount(limit, figure) for figure in figures)
            mark = wording.MARKS[judged.verdict]
            yield f"Limit: {wording.limit(limit)}: {' -> '.join(values)}, {mark}."


def _chosen_figures(fix: Fix, most: int) -> list[FigureChange]:
    """Choose what is worse, each harm that has risen, a changed p99, and so many others."""

    def is_needed(each: FigureChange) -> bool:
        if each.figure.measure == "latency_p99_seconds":
            return each.trend != "unchanged"
        is_a_harm = each.figure.kind == "harm"
        return each.trend == "worse" or (is_a_harm and (each.after or 0) > (each.before or 0))

    figures = [
        each
        for each in before_after.shown_figures(fix.change)
        if each.figure.kind == "harm" or each.trend in ("worse", "better") or not each.figure.of
    ]

    def priority(each: FigureChange) -> tuple[bool, bool]:
        """A harm that remains, or has surely ended, comes before any other figure."""
        is_better = each.trend == "better"
        return each.figure.kind == "harm" and (is_better or bool(each.after)), is_better

    others = sorted((each for each in figures if not is_needed(each)), key=priority, reverse=True)
    return [each for each in figures if is_needed(each) or each in others[:most]]


def _names(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    if len(distinct) > _MOST_NAMES:
        distinct[_MOST_NAMES - 1 :] = [f"{len(distinct) - _MOST_NAMES + 1} others"]
    return listed(distinct)


def _sentences(changes: Changes, templates_of: Callable[[Change], Iterable[str]]) -> list[str]:
    """Fill in each template once, with all the subjects that share it."""
    subjects = defaultdict[str, list[str]](list)
    for change in sorted(changes, key=lambda change: (not change.is_code, change.path)):
        for template in templates_of(change):
            subjects[template].append(change.subject)
    return [template.replace("{}", _names(names)) for template, names in subjects.items()]


def instructions(changes: Changes) -> list[str]:
    """Say what to build or to set, in a sentence for each kind of change."""
    sentences = _sentences(changes, lambda change: [change.words])
    return [f"{words[0].upper()}{words[1:]}." for words in sentences]


def caveats(changes: Changes) -> list[str]:
    """Say in one sentence, if need be, what the changes need or give up that no figure shows."""
    clauses = _sentences(changes, lambda change: change.caveats)
    return [f"Note: {'; '.join(clauses)}."] if clauses else []


def _can_be(harm: str) -> str:
    return _CAN_BE.get(harm) or HARMS[harm].adjective


def _possible_clauses(possible: PossibleHarms, adverb: str) -> list[str]:
    """Group the effects that can suffer the same harms on the same condition."""
    harms = defaultdict[tuple[str, Possible], list[str]](list)
    for (effect, harm), answer in possible.items():
        harms[effect, answer].append(_can_be(harm))
    effects = defaultdict[tuple[str, Possible], list[str]](list)
    for (effect, answer), adjectives in harms.items():
        effects[listed(adjectives, "or"), answer].append(effect or "a job")
    return [
        f"{_names(names)} can {adverb}be {adjectives}{_CONDITIONS[answer]}"
        for (adjectives, answer), names in effects.items()
    ]


def _ruled_out(before: PossibleHarms, fix: Fix) -> Iterator[str]:
    ended = (each for each in before if each not in fix.possible and each.harm != STUCK)
    if clauses := _possible_clauses(dict.fromkeys(ended, Possible.YES), "no longer "):
        yield f"By the checker, {'; '.join(clauses)}."


def _newly_possible(before: PossibleHarms, fix: Fix) -> list[str]:
    """Say which harms have become possible, or have done so with the faults that are stated."""
    order = [*Possible]
    worse = {
        outcome: answer
        for outcome, answer in fix.possible.items()
        if order.index(answer) < order.index(before.get(outcome, Possible.NO))
    }
    for each in fix.change.possibilities:
        if each.is_worse:
            worse[EffectHarm(each.effect, each.harm)] = each.after
    return _possible_clauses(worse, "now ")


def _remaining(observed: Observed, possible: PossibleHarms, says_why: bool = True) -> str:
    """Say which harms the checker cannot rule out."""
    # Nearly every claim can be left behind by a crash, so that is said only if the study has one.
    shown = {key: how for key, how in possible.items() if key.harm != STUCK or how is Possible.YES}
    keyless = _keyless_effects(observed)
    repeatable = [effect for effect in keyless if EffectHarm(effect, DUPLICATE.name) in shown]
    for effect in repeatable:
        shown.pop(EffectHarm(effect, DUPLICATE.name))
        shown.pop(EffectHarm(effect, LOST), None)
    clauses = [f"{_names(repeatable)} can be repeated or lost"] if repeatable else []
    clauses += _possible_clauses(shown, "")
    if not clauses:
        return "Still possible: a job can fail once its attempts run out."
    at_risk = [e for e in keyless if e in repeatable or EffectHarm(e, LOST) in shown]
    text = f"Still possible: {'; '.join(clauses)}."
    if at_risk and says_why:
        names = _names(at_risk)
        text += f" With no key for {names}, no retry setting prevents both repeats and loss."
    return text


def _keyless_effects(observed: Observed) -> list[str]:
    """Return the effects of the services that keep no keys. The instant receiver keeps them."""
    first, *others = observed.case.setting.services
    services = others if first.is_one_instant else [first, *others]
    return [effect for each in services if not each.design for effect in effects_of(each)]


def _elsewhere_text(today: Observed, elsewhere: Elsewhere) -> str:
    """Say what only a change in another service would do."""
    owners = {effect: s.name for s in today.case.setting.services for effect in effects_of(s)}
    ended = defaultdict[str, list[str]](list)
    for effect, harm in elsewhere.ended_harms:
        is_one_of_several = len(elsewhere.services) > 1 and owners[effect] in elsewhere.services
        ended[harm].append(f"{effect} (in {owners[effect]})" if is_one_of_several else effect)
    gains = ["meet the limits"] if elsewhere.meets_limits else []
    gains += [f"keep {_names(names)} from being {_can_be(harm)}" for harm, names in ended.items()]
    tried = " ".join(instructions(elsewhere.changes))
    return (
        f"It takes a change in {_names(elsewhere.services)} to {listed(gains)}. Give `ours: yes` "
        f"to each service that you can change, and run this again. This was tried: {tried}"
    )


def answer_json(answer: Answer, results: Path) -> Json:
    """Return the answer with every change and every figure."""
    today, seeds, elsewhere = answer.today, answer.today.study.seeds, answer.advice.elsewhere

    def outcomes(possible: PossibleHarms) -> list[Json]:
        return [each._asdict() | {"possible": value.value} for each, value in possible.items()]

    def unmet_limits(observed: Observed) -> list[Json]:
        unmet = (judged for judged in observed.verdicts.values() if judged.verdict != "meets")
        return list(map(before_after.verdict_json, unmet))

    return {
        "status": answer.status.value,
        "verdict": today.verdict,
        "unmet_limits": unmet_limits(today),
        "possible": outcomes(answer.possible_today),
        "fixes": [
            {
                "setting": name,
                "changes": fix.values,
                "words": instructions(fix.changes),
                "notes": caveats(fix.changes),
                "verdict": fix.observed.verdict,
                "unmet_limits": unmet_limits(fix.observed),
                "figures": before_after.change_json(fix.change)["figures"],
                "worst_job": {
                    side: {key: n if n < inf else None for key, n in worst._asdict().items()}
                    for side, worst in zip(("before", "after"), fix.worst_job, strict=True)
                },
                "possible": outcomes(fix.possible),
                "newly_possible": _newly_possible(answer.possible_today, fix),
            }
            for name, fix in answer.fixes_by_setting.items()
        ],
        "elsewhere": elsewhere
        and {"services": elsewhere.services, "words": _elsewhere_text(today, elsewhere)},
        "stopped_at_budget": answer.advice.is_cut_short,
        "candidates": answer.candidates,
        "seeds": {"first": seeds.start, "count": len(seeds)},
        "results": str(results),
    }
