"""Saves baselines, passes against them, and then catches a regression."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

BEFORE = "return word not in COMMON"
AFTER = "return word.strip() not in COMMON"

# Other installed plugins would only add their own output.
os.environ.update(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTEST_ADDOPTS="-p perfidious")


def step(title: str, folder: Path, *options: str, expected: int) -> None:
    options = ("-q", "--perf-events=instructions,cycles", *options)
    print(f"\n### {title}\n$ pytest {' '.join(options)}", flush=True)
    status = subprocess.run([sys.executable, "-m", "pytest", *options], cwd=folder).returncode
    if status != expected:
        sys.exit(f"pytest exited with {status}, and should have with {expected}")


with tempfile.TemporaryDirectory() as temporary:
    project = Path(temporary, "wordcount")
    shutil.copytree(Path(__file__).with_name("wordcount"), project)
    step("Save the baselines", project, "--perf-save", expected=0)
    step("Unchanged code passes", project, expected=0)
    library = project / "wordcount.py"
    library.write_text(library.read_text().replace(BEFORE, AFTER))
    step(f"After a needless call is added: {AFTER}", project, expected=1)
print("\nThe regression was caught.")
