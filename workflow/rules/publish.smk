# The rules that run where Snakemake was started, and so can ask `launch` for their paths.


rule aggregate:
    """Write the means, ranges and paired differences of results.json and the CSV files."""
    input:
        plan=ancient(launch.plan.path),
        reduced=launch.plan.reduced,
        outcomes=launch.plan.outcome_shards,
    output:
        summaries=temp(launch.staged(*layout.summaries_of(launch.plan.study))),
        tables=temp(launch.staged(*layout.single_file_names(launch.plan.study))),
    log:
        f".receipt-gap/logs/{launch.plan.name}.aggregate.log",
    localrule: True
    conda:
        "../envs/jobs.yaml"
    resources:
        mem_mb=1000,
        runtime=60,
    params:
        job=job,
    shell:
        "{params.job} aggregate"
        " --plan-file {input.plan} --reduced {input.reduced} --outcomes {input.outcomes}"
        " --summaries {output.summaries} --tables {output.tables}"
        " 2> {log}"


rule draw_report:
    """Take the outcomes' digest, and draw report.html."""
    input:
        plan=ancient(launch.plan.path),
        reduced=launch.plan.reduced,
        outcomes=launch.plan.outcome_shards,
        lab=launch.staged(layout.LAB_RESULTS) if launch.plan.study.scenarios else [],
    output:
        record=temp(launch.staged(layout.VERIFICATION)),
        words=temp(launch.staged("words.json")),
        page=temp(launch.staged(layout.REPORT)),
    log:
        f".receipt-gap/logs/{launch.plan.name}.report.log",
    priority: 1  # the longest of the last jobs
    localrule: True
    conda:
        "../envs/jobs.yaml"
    resources:
        mem_mb=1000,
        runtime=30,
    params:
        job=job,
    shell:
        "{params.job} draw_report"
        " --plan-file {input.plan} --reduced {input.reduced} --outcomes {input.outcomes}"
        " --lab {input.lab}"
        " --record {output.record} --words {output.words} --page {output.page}"
        " 2> {log}"


if launch.plan.is_recheck:

    rule recheck:
        """Compare one setting, computed afresh, with the record."""
        input:
            plan=ancient(launch.plan.path),
            reduced=launch.plan.reduced,
        output:
            final_files(),
        log:
            f".receipt-gap/logs/{launch.plan.name}.recheck.log",
        localrule: True
        conda:
            "../envs/jobs.yaml"
        resources:
            mem_mb=1000,
            runtime=30,
        params:
            job=job,
        shell:
            "{params.job} recheck"
            " --plan-file {input.plan} --reduced {input.reduced} --words {output}"
            " 2> {log}"

else:

    rule verify:
        """Check any pinned digest and the lab's cases, and only then publish."""
        input:
            plan=ancient(launch.plan.path),
            stamp=launch.stamp,
            record=rules.draw_report.output.record,
            words=rules.draw_report.output.words,
            files=launch.staged(*layout.staged_names(launch.plan.study)),
            parts=launch.plan.collected,
        output:
            [published(name) for name in launch.plan.names],
        log:
            f".receipt-gap/logs/{launch.plan.name}.verify.log",
        localrule: True
        conda:
            "../envs/jobs.yaml"
        resources:
            mem_mb=1000,
            runtime=60,
        params:
            job=job,
            out=results_folder,
        shell:
            "{params.job} verify"
            " --plan-file {input.plan} --record {input.record} --words {input.words}"
            " --files {input.files} --parts {input.parts} --out={params.out:q}"
            " 2> {log}"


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
