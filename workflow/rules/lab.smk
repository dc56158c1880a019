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
