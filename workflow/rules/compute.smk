# The rules that may run on a cluster's nodes. They find their work by their wildcards.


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


rule lab:
    """Play the lab's declared cases, and search its named designs."""
    input:
        plan=ancient(PLAN),
    output:
        results=temp(".receipt-gap/studies/{study}/staged/boundary/results.json"),
        csv=temp(".receipt-gap/studies/{study}/staged/boundary/results.csv"),
    log:
        ".receipt-gap/logs/{study}.lab.log",
    conda:
        "../envs/jobs.yaml"
    resources:
        mem_mb=500,
        runtime=10,
    params:
        job=job,
    shell:
        "{params.job} lab --plan-file {input.plan} --results {output.results} 2> {log}"


rule check_designs:
    """Search a share of all the designs."""
    output:
        temp(".receipt-gap/designs/{code}/part-{part}.json"),
    log:
        ".receipt-gap/logs/{code}.designs-{part}.log",
    conda:
        "../envs/jobs.yaml"
    resources:
        mem_mb=500,
        runtime=10,
    params:
        job=job,
    shell:
        "{params.job} check_designs"
        " --code {wildcards.code} --part {wildcards.part} --rows {output}"
        " 2> {log}"
