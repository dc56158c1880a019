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
