rule simulate:
    """Compute one job's shards into the cache."""
    output:
        touch(".receipt-gap/runs/{run}/simulate-{job}.done"),
    log:
        ".receipt-gap/runs/{run}/simulate-{job}.log",
    conda:
        "../envs/jobs.yaml"
    resources:
        mem_mb=1000,
        runtime=60,
    params:
        job=launch.command,
    shell:
        "{params.job} simulate .receipt-gap/runs/{wildcards.run} {wildcards.job} 2> {log}"
