import compileall
import sys
import tempfile
from pathlib import Path

import guard
from benchmarks import auditing, commands, hooks, repository, whole_run

PARTS = {
    "hooks": hooks.measure,
    "run": whole_run.measure,
    "audit": auditing.measure,
    "commands": commands.measure,
    "repository": repository.measure,
}

if unknown := set(sys.argv[1:]) - set(PARTS):
    sys.exit(f"no such part: {', '.join(unknown)}. The parts are {', '.join(PARTS)}.")
compileall.compile_dir(Path(guard.__file__).parent, quiet=1)  # as pip does when it installs
print("| What | model-floor | Peer | Ratio |\n|---|---|---|---|")
for name in sys.argv[1:] or PARTS:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
        for row in PARTS[name](Path(root)):
            print(row, flush=True)
