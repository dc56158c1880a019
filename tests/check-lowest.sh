#!/usr/bin/env bash
# Installs the lowest version of each dependency that pyproject.toml allows, uses them all, and
# compares what comes out with what the locked versions give.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
uv=$root/.venv/bin/uv
work=$(mktemp -d)
unset PYTHONDONTWRITEBYTECODE # or each job would compile the libraries' Python again
trap 'wait; rm -rf "$work"' EXIT

# The slurm extra is left out, because its plugin asks for a later numpy and pandas than we do.
"$uv" venv --quiet --python "$root/.venv/bin/python" "$work/env"
"$uv" pip install --quiet --python "$work/env/bin/python" --resolution lowest-direct "$root"

use_dependencies() {
  mkdir "$work/$1"
  cd "$work/$1"
  "$2/bin/python" "$root/tests/use_dependencies.py" >"$work/$1.txt"
}

use_dependencies locked "$root/.venv" &
locked=$!
use_dependencies lowest "$work/env"
wait "$locked"
diff "$work/locked.txt" "$work/lowest.txt"

# The resolver passes over a version that conflicts with another, which would leave it untested.
"$work/env/bin/python" - "$root/pyproject.toml" <<'PYTHON'
import sys, tomllib
from importlib.metadata import version
from packaging.requirements import Requirement
from packaging.version import Version

with open(sys.argv[1], "rb") as file:
    requirements = map(Requirement, tomllib.load(file)["project"]["dependencies"])
for requirement in requirements:
    [lowest] = (bound.version for bound in requirement.specifier if bound.operator == ">=")
    tested = version(requirement.name)
    if Version(tested) != Version(lowest):
        sys.exit(f"pyproject.toml allows {requirement}, but the lowest that installs is {tested}.")
PYTHON
echo "The lowest versions allowed give the same results as the locked ones."
