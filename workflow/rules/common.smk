wildcard_constraints:
    pack="[0-9a-f]+",
    study="[0-9a-f]+",
    code="[0-9a-f]+",
    part="[0-9]+",


def job(wildcards, resources):
    """Taking `resources` keeps Snakemake from running all again when only Python's path changes."""
    return steps.job_command(workflow)


def plan_name(wildcards, input):
    """Taking `input` spares Snakemake loading pandas to record a name that the paths hold too."""
    return launch.plan.name


def shard(path):
    """One setting's check computes everything afresh, so what it leaves is of no further use."""
    return temp(path) if launch and launch.plan.is_recheck else path


def published(name):
    """`update` has Snakemake put the old file back if the rule fails, in place of deleting it."""
    path, study = launch.result(name), launch.plan.study
    if any(layout.TABLES[t] == name and layout.is_in_parts(study, t) for t in layout.TABLES):
        return update(directory(path))
    if name in (layout.REPORT, layout.VERIFICATION) or name.endswith(".csv"):
        return update(report(path, category="Results", labels={"file": name}))
    return update(path)


def final_files():
    if not launch:
        return []
    if launch.plan.is_recheck:
        return [str(steps.recheck_path(launch.plan))]
    return [launch.result(name) for name in launch.plan.names]
