if launch.plan.is_recheck:

    rule recheck:
        """Compare one setting, computed afresh, with the record."""
        input:
            launch.plan.reduced,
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
            study=plan_name,
        shell:
            "{params.job} rechecking.recheck {params.study} 2> {log}"

else:

    rule verify:
        """Check the pins, hash the model, write verification.json, and only then publish."""
        input:
            stamp=launch.stamp,
            totals=rules.draw_report.output.totals,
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
            study=plan_name,
        shell:
            "{params.job} publish.verify {params.study} 2> {log}"
