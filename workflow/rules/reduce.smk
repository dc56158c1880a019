rule reduce:
    """Add up some settings' tallies, and work out their intervals and verdicts."""
    input:
        plan=ancient(PLAN),
        records=records_to_reduce,
    output:
        temp(".receipt-gap/studies/{study}/staged/reduced-{part}.pickle"),
    log:
        ".receipt-gap/logs/{study}.reduce-{part}.log",
    priority: 1  # more waits for it than for `collect`
    conda:
        "../envs/jobs.yaml"
    resources:
        mem_mb=1000,
        runtime=30,
    params:
        job=job,
    shell:
        "{params.job} reduce"
        " --plan-file {input.plan} --part {wildcards.part} --records {input.records}"
        " --reduced {output}"
        " 2> {log}"


rule collect:
    """Copy some shards' tables, checking each, to be the parts of a folder of Parquet."""
    input:
        plan=ancient(PLAN),
        tables=tables_to_collect,
    output:
        temp(directory(".receipt-gap/studies/{study}/staged/parts-{part}")),
    log:
        ".receipt-gap/logs/{study}.collect-{part}.log",
    conda:
        "../envs/jobs.yaml"
    resources:
        mem_mb=1000,
        runtime=60,
    params:
        job=job,
    shell:
        "{params.job} collect"
        " --plan-file {input.plan} --part {wildcards.part} --tables {input.tables}"
        " --folder {output}"
        " 2> {log}"
