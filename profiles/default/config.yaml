# Snakemake reads this by itself. With it, the same command finishes a run that was killed.
rerun-incomplete: true
# Snakemake's own lock outlives a kill. The Snakefile takes one on the results folder that does not.
nolock: true
# Jobs all take one core, so there is nothing for the default solver to work out.
scheduler: greedy
