rule design_space:
    """Gather every design's verdicts into boundary/designs.csv."""
    input:
        stamp=launch.design_stamp,
        parts=launch.design_parts,
    output:
        update(launch.result(layout.DESIGNS)),
    log:
        f".receipt-gap/logs/{launch.plan.name}.designs.log",
    localrule: True
    conda:
        "../envs/jobs.yaml"
    resources:
        mem_mb=500,
        runtime=10,
    params:
        job=job,
    shell:
        "{params.job} design_space --parts {input.parts} --table={output:q} 2> {log}"
