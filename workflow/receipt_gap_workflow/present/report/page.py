"""Rendering report.html, which is one page with no script and nothing to fetch.

Each section that grows with the study has an allowance of bytes, and counts what it leaves out, so
the page stays under 5 MB at any size. What is left out is never drawn.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby, islice, takewhile
from operator import attrgetter
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from receipt_gap_workflow import text, units
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.case_account import CaseAccount
from receipt_gap_workflow.present.causes import hidden_key_notes, unused_key_notes
from receipt_gap_workflow.present.diagrams import charts, timeline
from receipt_gap_workflow.present.diagrams.message_diagram import ordering_diagram
from receipt_gap_workflow.present.diagrams.svg import pens
from receipt_gap_workflow.present.findings import StudyFindings, undecided_reasons
from receipt_gap_workflow.present.job_views import worst_job
from receipt_gap_workflow.present.overview import COMPARED_MEASURES, CaseRow, Overview
from receipt_gap_workflow.present.report import TEMPLATES
from receipt_gap_workflow.present.report.cases import described_cases
from receipt_gap_workflow.present.report.charted import lead_charts
from receipt_gap_workflow.present.report.sweep_views import Sweep, axes_of
from receipt_gap_workflow.results import notes
from receipt_gap_workflow.results.replay_commands import ReplayCommands
from receipt_gap_workflow.sources import code_hash
from receipt_gap_workflow.stats.verdicts import Verdict
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.analyses import analysis_of, parameter_texts
from receipt_gap_workflow.study.phrases import has_several_names, shown_label
from receipt_gap_workflow.study.service.words import design_text, design_words
from receipt_gap_workflow.study.settings import Setting, with_services
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import Json

_MOST_SEED_BARS, _MOST_LISTED, _MOST_OPEN_MAPS, _MOST_QUESTION_CHARACTERS = 400, 200, 2, 200
_SEED_MEASURES = ("delivered", "duplicates")


class Section(NamedTuple):
    """The parts of a section that fit, and how many were left out."""

    parts: list[Markup]
    left_out: int


def _within(allowance: int, parts: Iterable[Markup], total: int) -> Section:
    """Keep parts, the first of `total`, until they would pass `allowance` bytes."""
    kept = []
    for part in parts:
        allowance -= len(part.encode())
        if allowance < 0:
            break
        kept.append(part)
    return Section(kept, total - len(kept))


class ReportSections:
    """Gives the template its content, with a method for each section."""

    def __init__(self, overview: Overview) -> None:
        self.overview, self.study = overview, overview.study
        self.pens, self.axes = pens(self.study.policy_names), axes_of(self.study)
        self.question, self.columns = StudyQuestion(self.study), overview.columns
        self.loaded = overview.loaded_services
        self.templates = Environment(
            loader=FileSystemLoader(TEMPLATES),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self.templates.globals |= {
            "report": self,
            "study": self.study,
            "say": wording,
            "text": text,
            "number": units.number,
            "label": shown_label,
            "compared": COMPARED_MEASURES,
            "effect_rates": self.overview.effect_rates,
        }
        self.parts: Any = self.templates.get_template("report-parts.html").module  # its macros
        rows, policies = overview.rows, len(self.pens)
        self._rows_by_setting = [rows[at : at + policies] for at in range(0, len(rows), policies)]

    def effects(self) -> Section | None:
        """Tabulate each effect's harms, unless no case has more than one effect."""
        if all(len(row.effects) <= 1 for row in self.overview.rows):
            return None
        settings = self._rows_by_setting
        detailed = takewhile(lambda rows: all(row.effects for row in rows), settings)
        return _within(200_000, map(self.parts.effect_rows, detailed), len(settings))

    def timelines(self) -> Section:
        """Draw the worst cases over time, with the worst first and all on the same scales."""
        seeds, tick = len(self.study.seeds), self.study.tick
        assert tick
        series_by_row = {
            row: timeline.series_of(sums, seeds, with_services(row.case).setting.world, tick)
            for row, sums in self.overview.timelines.items()
        }
        panels = []
        for row, series in series_by_row.items():
            account = CaseAccount(self.overview, row)
            drawn = timeline.timeline_charts(series, series_by_row.values(), account.name)
            recovery = account.recovery() if series.disturbances else ""
            panels.append(self.parts.timeline(account.name, drawn, timeline.PENS, recovery))
        return Section(panels, len(self.overview.rows) - len(panels))

    def sweeps(self) -> tuple[Section, list[str]]:
        """Draw the figures against the first two swept keys, and give any notes on the charts."""
        sweep = Sweep(self.overview, self.axes)
        if len(self.axes) == 1:
            panels = (self.parts.panel(*each, self.pens) for each in sweep.charts_by_panel())
            return _within(1_400_000, panels, sweep.panel_count), list(sweep.chart_notes())
        # The maps of the limited figures come first, and only they are unfolded.
        open_maps = len(self.study.require) or _MOST_OPEN_MAPS
        panels = (self.parts.heat_maps(*each, open_maps) for each in sweep.maps_by_panel())
        return _within(1_400_000, panels, sweep.panel_count), []

    def results(self) -> Section:
        """Tabulate each case's figures."""
        settings = self._rows_by_setting
        return _within(1_500_000, map(self.parts.result_rows, settings), len(settings))

    def judged(self, *verdicts: Verdict) -> Section:
        """Tabulate the limits of the cases that have these verdicts."""
        rows = [row for verdict in verdicts for row in self.overview.by_verdict[verdict]]
        return _within(250_000, map(self.parts.judged_row, rows), len(rows))

    def shortened(self, definitions: Mapping[str, str]) -> dict[str, str]:
        """Keep the first entries of a long list of definitions, and count the rest."""
        kept = dict(islice(definitions.items(), _MOST_LISTED))
        if rest := len(definitions) - len(kept):
            kept["Left out"] = f"{rest:,} more, which study.json has"
        return kept

    def pairs(self) -> Section:
        """Tabulate the paired differences."""
        pairs, count = self.overview.pairs, len(self.study.compare)
        by_setting = [pairs[at : at + count] for at in range(0, len(pairs), count)]
        return _within(200_000, map(self.parts.pair_rows, by_setting), len(self.study.settings))

    def seed_bars(self) -> Iterator[charts.CaptionedChart]:
        """Draw the first pair's differences seed by seed, if there are few enough seeds."""
        pair, by_seed = self.overview.pairs[0], self.overview.first_pair_by_seed
        pen = self.pens[self.study.compare[0][0]]
        if 1 < len(by_seed) <= _MOST_SEED_BARS:
            for measure in _SEED_MEASURES:
                label, values = f"{measure}, {pair.title}", [seed[measure] for seed in by_seed]
                chart = charts.bars(self.study.seeds, values, pen, label)
                yield f"{label}, in {shown_label(pair.setting)}", chart

    def spreads(self) -> Section:
        """Draw box plots over the seeds for the first settings, all on the same scales."""
        most = 10 if layout.lists_seeds(self.study) else 1
        shown = [rows for rows in self._rows_by_setting[:most] if rows[0].spreads]
        tops = {
            measure: max(row.spreads[measure][-1] for rows in shown for row in rows)
            for measure in _SEED_MEASURES
        }

        def panel(rows: list[CaseRow]) -> Markup:
            drawn = []
            for measure, top in tops.items():
                boxes = [(row.policy, row.spreads[measure], self.pens[row.policy]) for row in rows]
                drawn.append((measure, charts.boxes(boxes, top, f"Seeds by {measure}")))
            return Markup(self.parts.panel(shown_label(rows[0].setting), drawn))

        return _within(300_000, map(panel, shown), len(self._rows_by_setting))


def written_question(study_file: bytes) -> str:
    """Return the first sentence of a study file's opening comment, if that is a short question.

    The rest of the comment stays out, since a report is mailed and a comment may be private.
    """
    text = study_file.decode(json.detect_encoding(study_file), errors="replace")
    lines = (line.strip() for line in text.splitlines() if "yaml-language-server:" not in line)
    opening = "\n".join(lines).removeprefix("---").strip().splitlines()
    comment = takewhile(lambda line: line.startswith("#"), opening)
    words = " ".join(line.strip("# ") for line in comment).strip()
    end = re.search(r"[.!?\u3002\uff1f](?![\x21-\x7e])", words)  # a URL's marks end nothing
    is_question = end and end[0] in "?\uff1f" and end.end() <= _MOST_QUESTION_CHARACTERS
    return words[: end.end()] if end and is_question else ""


class StudyQuestion:
    """Describes the first setting, and then how each other named setting differs from it."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self.world = parameter_texts(study.settings[0], study.tick)
        self.policies = self._policy_texts(study.settings[0])

    def _policy_texts(self, setting: Setting) -> dict[str, str]:
        return {
            case.policy.name: analysis_of(case).policy_text(self._study.tick)
            for case in setting.cases
        }

    def _differences(self, setting: Setting) -> str:
        world = dict.fromkeys(self.world, "none") | parameter_texts(setting, self._study.tick)
        policies = self._policy_texts(setting).items()
        parts = [f"{key} {words}" for key, words in world.items() if words != self.world.get(key)]
        parts += [f"{name}: {words}" for name, words in policies if words != self.policies[name]]
        return "; ".join(parts)

    def named_settings(self) -> dict[str, str]:
        """If several settings are named, say how each differs at its first swept values."""
        if not has_several_names(self._study):
            return {}
        groups = groupby(self._study.settings, key=attrgetter("name"))
        return {name: self._differences(next(settings)) for name, settings in groups}

    def designs(self) -> dict[str, str]:
        """Say what each design that the study uses would be in a real system."""
        services = (service for setting in self._study.settings for service in setting.services)
        designs = dict.fromkeys(service.design for service in services)
        return {design_text(design): design_words(design) for design in designs if design}


def render(
    overview: Overview, verification: Json, lab: Json | None, copy_name: str, copy: bytes
) -> str:
    """Return the page.

    `verification` and `lab` are the content of those JSON files, and `copy` is that of the study
    file, which the results keep under `copy_name`.
    """
    report, study, worst = ReportSections(overview), overview.study, overview.worst()
    findings = StudyFindings(overview)
    services = [service for setting in study.settings for service in setting.services]
    job = replay = None
    if worst and worst.worst:
        job = worst_job(worst.case, worst.worst.seed, study.tick)
        replay = ReplayCommands(study, worst.setting)
    return report.templates.get_template("report.html").render(
        renderer=code_hash(),
        library=charts.LIBRARY,
        parts=report.parts,
        services=services,
        question=written_question(copy),
        findings=findings,
        # A sweep has charts of its own, which come next.
        lead=list(lead_charts(findings.overview, most=1 if report.axes else 2)),
        undecided=undecided_reasons(overview, overview.rows),
        tolerated=notes.tolerated(study),
        cases=described_cases(findings.overview, f"results/studies/{study.name}/{copy_name}"),
        has_undo=any(step.undo for service in services for step in service.calls),
        verification=verification,
        verdict_lines=notes.verdict_lines(verification),
        notes=[*unused_key_notes(study), *hidden_key_notes(study), *notes.assumptions(study)],
        omissions=list(notes.omissions(study)),
        tick=units.time_text(1, study.tick),
        sample_notes=list(wording.sample_notes(overview)),
        worst=worst,
        worst_job=job,
        replay=replay,
        lab=lab,
        ordering_diagram=ordering_diagram,
    )
