rule simulate:
    """Run a pack of seeds, and count their outcomes."""
    input:
        ancient(PACK),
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
        "{params.job} simulate"
        " --pack-file {input}"
        " --outcomes {output.outcomes} --tally {output.tally}"
        " 2> {log}"


rule trace:
    """Record every event and frame of the seeds that are kept."""
    input:
        ancient(PACK),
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
        "{params.job} trace"
        " --pack-file {input}"
        " --trajectories {output.trajectories} --events {output.events} --hashes {output.hashes}"
        " 2> {log}"
