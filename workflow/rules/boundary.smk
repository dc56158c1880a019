rule boundary:
    """Run the lab's declared cases."""
    output:
        touch(".receipt-gap/runs/{run}/boundary.done"),
    log:
        ".receipt-gap/runs/{run}/boundary.log",
    conda:
        "../envs/jobs.yaml"
    resources:
        mem_mb=500,
        runtime=10,
    params:
        job=launch.command,
    shell:
        "{params.job} boundary .receipt-gap/runs/{wildcards.run} 2> {log}"


rule check_designs:
    """Search every design, and write boundary/designs.csv."""
    output:
        touch(".receipt-gap/runs/{run}/check_designs.done"),
    log:
        ".receipt-gap/runs/{run}/check_designs.log",
    conda:
        "../envs/jobs.yaml"
    resources:
        mem_mb=500,
        runtime=10,
    params:
        job=launch.command,
    shell:
        "{params.job} check_designs .receipt-gap/runs/{wildcards.run} 2> {log}"


rule design_space:
    input:
        launch.marker("check_designs"),
    localrule: True
