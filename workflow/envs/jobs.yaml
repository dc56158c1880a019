# What jobs need if Snakemake is told to deploy with conda. Otherwise they use its own Python.
channels:
  - conda-forge
dependencies:
  - python >=3.11
  - jinja2 >=3.1.2
  - markupsafe >=2.1.2
  - matplotlib-base >=3.9
  - numba >=0.66,<0.69
  - numpy >=2
  - pyarrow >=18
  - pyyaml >=6
  - scipy >=1.14
  - tabulate >=0.9
