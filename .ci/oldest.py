"""Print each run-time dependency pinned to its lower bound, as a pip constraints file."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
extras = project["optional-dependencies"]
wanted = [*project["dependencies"]]
wanted += [line for name in extras.keys() - {"test", "lint", "bench"} for line in extras[name]]
print("\n".join(sorted({re.sub(r"(\[.*\])?>=", "==", line) for line in wanted})))
