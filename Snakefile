# Runs the frozen study in config.yaml, or the study that `config` names or holds.

import sys
from pathlib import Path

# A checkout runs its own source, whichever copy is installed.
sys.path[:0] = [str(Path(workflow.snakefile).parent / folder) for folder in ("model", "workflow")]

from receipt_gap_workflow.pipeline.launch import Launch, job_command, recheck_path
from receipt_gap_workflow.pipeline.plan import Plan
from receipt_gap_workflow.study import layout

# A cluster job reads this file again. It has no launch, and finds its plan by its files' paths.
launch = Launch.of(workflow, config) if workflow.is_main_process else None


include: "workflow/rules/common.smk"


rule all:
    input:
        final_files(),
    localrule: True


include: "workflow/rules/compute.smk"


if launch:

    include: "workflow/rules/publish.smk"

    onsuccess:
        launch.finish()

    onerror:
        launch.show_errors()
