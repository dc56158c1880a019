"""What a study asked, so that a reader who has only the page knows what each figure assumes."""

import json
import re
from itertools import groupby, takewhile
from operator import attrgetter

from receipt_gap_workflow.study.analyses import analysis_of, parameter_texts
from receipt_gap_workflow.study.phrases import has_several_names
from receipt_gap_workflow.study.service.words import design_text, design_words
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.study import Study

_MOST_QUESTION_CHARACTERS = 200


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
