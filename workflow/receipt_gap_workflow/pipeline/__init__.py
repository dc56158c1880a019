"""How a study becomes Snakemake jobs, and the working files that those jobs pass on."""
