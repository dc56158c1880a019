rule draw_report:
    """Take the outcomes' digest, and draw report.html."""
    input:
        plan=ancient(launch.plan.path),
        reduced=launch.plan.reduced,
        outcomes=launch.plan.outcome_shards,
        lab=launch.staged(layout.LAB_RESULTS) if launch.plan.study.scenarios else [],
    output:
        record=temp(launch.staged(layout.VERIFICATION)),
        words=temp(launch.staged("words.json")),
        page=temp(launch.staged(layout.REPORT)),
    log:
        f".receipt-gap/logs/{launch.plan.name}.report.log",
    priority: 1  # the longest of the last jobs
    localrule: True
    conda:
        "../envs/jobs.yaml"
    resources:
        mem_mb=1000,
        runtime=30,
    params:
        job=job,
    shell:
        "{params.job} draw_report"
        " --plan-file {input.plan} --reduced {input.reduced} --outcomes {input.outcomes}"
        " --lab {input.lab}"
        " --record {output.record} --words {output.words} --page {output.page}"
        " 2> {log}"
