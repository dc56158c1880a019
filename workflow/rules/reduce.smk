rule reduce:
    """Add up some settings' tallies, and work out their intervals and verdicts."""
    input:
        steps.reduce_inputs,
    output:
        temp(".receipt-gap/studies/{study}/staged/reduced-{part}.jsonl"),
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
        "{params.job} reducing.reduce {wildcards.study} {wildcards.part} 2> {log}"


rule collect:
    """Copy some shards' tables, checking each, to be the parts of a folder of Parquet."""
    input:
        steps.collect_inputs,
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
        "{params.job} collecting.collect {wildcards.study} {wildcards.part} 2> {log}"
