rule draw_report:
    """Draw report.html."""
    input:
        reduced=launch.plan.reduced,
        totals=rules.aggregate.output.totals,
        lab=launch.staged(*layout.lab_files_of(launch.plan.study)),
    output:
        temp(launch.staged(layout.REPORT)),
    log:
        f".receipt-gap/logs/{launch.plan.name}.report.log",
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
        "{params.job} gathering.report {params.study} 2> {log}"
