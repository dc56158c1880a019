"""The rows that each setting adds to the CSV files."""

from collections.abc import Callable, Iterator

from receipt_gap_workflow.harms import HARMS
from receipt_gap_workflow.results import batches
from receipt_gap_workflow.stats import figures
from receipt_gap_workflow.stats.summary import CaseSummary, JobSummary, SettingSummary
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.measures import LATENCIES, NOT_RECOVERED, RECOVERIES
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.study import Study, swept_column
from receipt_gap_workflow.text import Json

_BEST_CASE_COLUMNS = (
    *(f"{harm.jobs}_per_million" for harm in HARMS.values()),
    *("confirmed_per_job", "attempts_per_job", *LATENCIES, *RECOVERIES, f"{NOT_RECOVERED}_share"),
)


def fixed_header(study: Study, file: str) -> list[str]:
    """Return the header of a file that may have no rows. Any other file's follows its first row."""
    if file != layout.BREAKDOWNS["causes"]:
        return []
    return ["setting", "policy", *study.settings[0].swept, *batches.CAUSE_KEYS, "point"]


class SettingRows:
    """Makes one setting's rows. `replays` has the command that replays each policy's worst run."""

    def __init__(
        self, study: Study, setting: Setting, summary: SettingSummary, replays: dict[str, str]
    ) -> None:
        self._study, self._setting, self._summary, self._replays = study, setting, summary, replays

    def by_file(self) -> dict[str, Iterator[Json]]:
        """Return the rows of each CSV file. None is made until it is asked for."""
        return {
            layout.RESULTS_CSV: self._results(),
            layout.COMPARISONS_CSV: self._comparisons(),
            layout.PAIRED_CSV: self._paired(),
            layout.BREAKDOWNS["effects"]: self._breakdown(batches.effect_records),
            layout.BREAKDOWNS["services"]: self._breakdown(batches.service_records),
            layout.BREAKDOWNS["causes"]: self._breakdown(batches.cause_records),
        }

    def _row(self, policy: str, cells: Json) -> Json:
        names = {"setting": self._setting.name, "policy": policy, **self._setting.swept}
        return {**names, **cells, "point": self._setting.label}

    def _results(self) -> Iterator[Json]:
        for case in self._summary.cases:
            cells: Json = {"require": case.require.verdict} if case.require else {}
            if case.jobs:
                cells |= figures.job_figures(case.jobs)
                cells["sample"] = case.jobs.sample
                if self._study.format_version >= layout.HEADROOM_SINCE:
                    cells["near_collapse"] = case.jobs.near_collapse
                cells |= figures.unrecovered_figures(case.jobs)
                cells["seeds_needed"] = figures.most_seeds_needed(case.measures.values())
            cells |= figures.seed_figures(case)
            cells |= self._best_case_cells(case)
            cells["worst_seed"] = case.worst.seed if case.worst else None
            cells["replay"] = self._replays.get(case.policy)
            if case.require and self._study.format_version > 1:
                cells["seeds_to_decide"] = case.require.seeds_to_decide
            if case.jobs:
                cells["assumes"] = self._assumptions(case.policy)
            yield self._row(case.policy, cells)

    def _best_case_cells(self, case: CaseSummary) -> Json:
        if not any(reading.distribution.best_case for reading in self._study.readings):
            return {}
        best = case.best_case or case  # a setting that uses no such file is its own best case
        assert best.jobs
        named = figures.job_figures(best.jobs)
        return {f"best_case_{name}": named[name] for name in _BEST_CASE_COLUMNS if name in named}

    def _assumptions(self, policy: str) -> str:
        presets = self._setting.case(policy).presets
        return " ".join(self._study.assumptions.get(name, "") for name in presets).strip()

    def _comparisons(self) -> Iterator[Json]:
        for policy, minus, differences in self._summary.comparisons:
            row: Json = {"setting": self._setting.name, "policy": policy, "minus": minus}
            row |= self._setting.swept
            for name, (measure, wins, ties, losses) in differences.items():
                row |= figures.mean_and_range(name, measure)
                row |= {f"{name}_wins": wins, f"{name}_ties": ties, f"{name}_losses": losses}
                row |= figures.interval_and_quantiles(name, measure)
            if self._summary.cases[0].jobs:
                measures = (difference.summary for difference in differences.values())
                row["seeds_needed"] = figures.most_seeds_needed(measures)
            yield row | {"point": self._setting.label}

    def _paired(self) -> Iterator[Json]:
        swept = {swept_column(key): value for key, value in self._setting.swept.items()}
        for pair in self._summary.comparisons:
            names = {"policy": pair.policy, "minus": pair.minus, "point": self._setting.label}
            for differences in figures.differences_by_seed(self._study, self._summary, pair):
                yield {"setting": self._setting.name, **swept, **differences, **names}

    def _breakdown(self, records_of: Callable[[JobSummary], Iterator[Json]]) -> Iterator[Json]:
        """Yield a row for each record, with a column for each estimate and each of its ends."""
        for case in self._summary.cases:
            assert case.jobs
            for record in records_of(case.jobs):
                cells: Json = {}
                for name, value in record.items():
                    if isinstance(value, batches.ESTIMATE_OR_NONE):
                        cells |= figures.estimate_figures(name, value)
                    else:
                        cells[name] = value
                yield self._row(case.policy, cells)
