"""What each Snakemake rule runs, and the files that they pass on."""
