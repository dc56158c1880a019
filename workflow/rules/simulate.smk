rule simulate:
    """Run a pack of seeds, and count their outcomes."""
    input:
        ancient(".receipt-gap/packs/{pack}.json"),
    output:
        outcomes=shard(".receipt-gap/shards/{pack}/outcomes.parquet"),
        tally=shard(".receipt-gap/shards/{pack}/tally.json"),
    log:
        ".receipt-gap/logs/{pack}.log",
    conda:
        "../envs/jobs.yaml"
    resources:
        mem_mb=1000,
        runtime=60,
    params:
        job=job,
    shell:
        "{params.job} computing.simulate {wildcards.pack} 2> {log}"


rule trace:
    """Record every event and frame of the seeds that are kept."""
    input:
        ancient(".receipt-gap/packs/{pack}.json"),
    output:
        trajectories=".receipt-gap/shards/{pack}/trajectories.parquet",
        events=".receipt-gap/shards/{pack}/events.parquet",
        hashes=".receipt-gap/shards/{pack}/hashes.json",
    log:
        ".receipt-gap/logs/{pack}.log",
    conda:
        "../envs/jobs.yaml"
    resources:
        mem_mb=1500,
        runtime=60,
    params:
        job=job,
    shell:
        "{params.job} computing.trace {wildcards.pack} 2> {log}"
