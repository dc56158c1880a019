rule verify:
    """Check every shard, derive the results, and only then move them into place."""
    input:
        shards=launch.shard_markers,
        lab=launch.lab_markers,
    output:
        touch(".receipt-gap/runs/{run}/verify.done"),
    log:
        ".receipt-gap/runs/{run}/verify.log",
    localrule: True
    conda:
        "../envs/jobs.yaml"
    resources:
        mem_mb=2000,
        runtime=240,
    params:
        job=launch.command,
    shell:
        "{params.job} verify .receipt-gap/runs/{wildcards.run} 2> {log}"
