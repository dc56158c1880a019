rule aggregate:
    """Write the means, ranges and paired differences of results.json and the CSV files."""
    input:
        plan=ancient(launch.plan.path),
        reduced=launch.plan.reduced,
        outcomes=launch.plan.outcome_shards,
    output:
        summaries=temp(launch.staged(*layout.summaries_of(launch.plan.study))),
        tables=temp(launch.staged(*layout.single_file_names(launch.plan.study))),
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
    shell:
        "{params.job} aggregate"
        " --plan-file {input.plan} --reduced {input.reduced} --outcomes {input.outcomes}"
        " --summaries {output.summaries} --tables {output.tables}"
        " 2> {log}"
