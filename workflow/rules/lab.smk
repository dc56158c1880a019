rule lab:
    """Play the lab's declared cases, and search its named designs."""
    input:
        ancient(".receipt-gap/studies/{study}/plan.json"),
    output:
        temp(".receipt-gap/studies/{study}/staged/boundary/results.json"),
        temp(".receipt-gap/studies/{study}/staged/boundary/results.csv"),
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
        "{params.job} lab_jobs.lab {wildcards.study} 2> {log}"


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
        "{params.job} lab_jobs.check_designs {wildcards.code} {wildcards.part} 2> {log}"
