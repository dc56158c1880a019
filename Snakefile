# Runs the frozen study in config.yaml, or the study given with --configfile.

import sys
from pathlib import Path

# A checkout runs its own source, whichever copy is installed.
sys.path[:0] = [str(Path(workflow.basedir, folder)) for folder in ("model", "workflow")]

from receipt_gap_workflow.pipeline.launch import Launch

launch = Launch(workflow)


wildcard_constraints:
    run="[0-9a-f]+",
    job="[0-9]+",


rule all:
    input:
        launch.marker("verify"),
    localrule: True


include: "workflow/rules/simulate.smk"
include: "workflow/rules/boundary.smk"
include: "workflow/rules/verify.smk"


onstart:
    launch.start(workflow)


onsuccess:
    launch.finish()


onerror:
    launch.show_errors()
