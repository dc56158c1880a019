rule aggregate:
    """Write the means, ranges and paired differences of results.json and the CSV files."""
    input:
        reduced=launch.plan.reduced,
        shards=launch.outcome_shards,
    output:
        temp(launch.staged(*layout.aggregated_names(launch.plan.study))),
    log:
        f".receipt-gap/logs/{launch.plan.name}.aggregate.log",
    localrule: True
    conda:
        "../envs/jobs.yaml"
    resources:
        mem_mb=1000,
        runtime=60,
    params:
        job=job,
        study=plan_name,
    shell:
        "{params.job} aggregating.aggregate {params.study} 2> {log}"
