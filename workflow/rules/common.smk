wildcard_constraints:
    pack="[0-9a-f]+",
    study="[0-9a-f]+",
    code="[0-9a-f]+",
    part="[0-9]+",


PLAN = ".receipt-gap/studies/{study}/plan.pickle"
PACK = ".receipt-gap/packs/{pack}.pickle"


def job(wildcards, resources):
    """Return the command that starts a job.

    Snakemake does not record a parameter that takes `resources`, so a change of Python's path
    reruns nothing.
    """
    return job_command(workflow)


def results_folder(wildcards, resources):
    """Return the folder to publish in. Like `job`, this parameter is not recorded."""
    return str(launch.out)


def plan_of(wildcards):
    """Return the run's plan, which a cluster job has to load."""
    return launch.plan if launch else Plan.load(Path(PLAN.format(study=wildcards.study)))


def records_to_reduce(wildcards):
    return [pack.record_path for pack in plan_of(wildcards).packs_in(int(wildcards.part))]


def tables_to_collect(wildcards):
    files = plan_of(wildcards).table_parts_in(int(wildcards.part))
    return [file.pack.table_path(file.table) for file in files]


def shard(path):
    """Mark a recheck's shard as temporary, since no other run can use it."""
    return temp(path) if launch and launch.plan.is_recheck else path


def published(name):
    """Mark a result with `update`, so that Snakemake puts the old one back if the rule fails."""
    path, study = launch.result(name), launch.plan.study
    if name in layout.folder_names(study):
        return update(directory(path))
    if name in (layout.REPORT, layout.VERIFICATION) or name.endswith(".csv"):
        return update(report(path, category="Results", labels={"file": name}))
    return update(path)


def final_files():
    if not launch:
        return []
    if launch.plan.is_recheck:
        return [str(recheck_path(launch.plan))]
    return [launch.result(name) for name in launch.plan.names]
