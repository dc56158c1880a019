"""The commands that replay one run. They hold no path, so they survive a move of the results."""

import shlex
from functools import cached_property

from receipt_gap.model import POLICIES, World
from receipt_gap_workflow.study.settings import PARAMETERS, Setting
from receipt_gap_workflow.study.stored import world_hash
from receipt_gap_workflow.study.study import Study


class ReplayCommands:
    """Writes the commands for the runs of one setting."""

    def __init__(self, study: Study, setting: Setting) -> None:
        self._study, self._setting = study, setting

    def in_terminal(self, policy: str, seed: int) -> str:
        """Return the `receipt-gap world` command that shows a run."""
        options = self._parameter_options(policy)
        if options is None:
            options = self._study_options
        return _command("world", {"seed": str(seed), **options, "policy": policy})

    def in_browser(self, policy: str, seed: int, job: int | None = None) -> str:
        """Return the `receipt-gap play` command that opens a run, or one of its jobs."""
        options = self._study_options | {"seed": str(seed), "policy": policy}
        if job is not None:
            options["job"] = str(job)
        return _command("play", options)

    @cached_property
    def _study_options(self) -> dict[str, str]:
        options = {"study": self._study.name, "setting": self._setting.label}
        if self._study.format_version > 1:
            options["world-hash"] = world_hash(self._study, self._setting)
        return options

    def _parameter_options(self, policy: str) -> dict[str, str] | None:
        """Return options that state the world with no need for the study, if there are any."""
        if self._study.tick is not None or POLICIES.get(policy) not in self._setting.policies:
            return None
        options = {}
        for name in PARAMETERS:
            value = getattr(self._setting.world, name)
            if value == getattr(World, name):
                continue
            if not isinstance(value, int | float):
                return None
            options[name.replace("_", "-")] = str(value)
        return options


def option_words(options: dict[str, str]) -> list[str]:
    """Write options as a command's words. A value that starts with a dash is joined to its name."""
    words = []
    for option, value in options.items():
        words += [f"--{option}={value}"] if value.startswith("-") else [f"--{option}", value]
    return words


def _command(name: str, options: dict[str, str]) -> str:
    return shlex.join(["receipt-gap", name, *option_words(options)])
