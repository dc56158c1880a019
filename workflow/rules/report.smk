rule draw_report:
    """Take the outcomes' digest, and draw report.html."""
    input:
        reduced=launch.plan.reduced,
        shards=launch.outcome_shards,
        lab=launch.staged(*layout.lab_files_of(launch.plan.study)),
    output:
        totals=temp(launch.staged("totals.json")),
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
        study=plan_name,
    shell:
        "{params.job} reporting.report {params.study} 2> {log}"
