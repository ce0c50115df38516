import subprocess
import sys
from pathlib import Path

import guard

ROOT = str(Path(guard.__file__).parents[1])


def test_the_stub_imports_nothing_but_its_socket():
    """Whatever it imports, each call waits for."""
    code = f"import sys; sys.path += [{ROOT!r}]; old = set(sys.modules); "
    code += "import guard.hooks.boundary; print(*set(sys.modules) - old)"
    done = subprocess.run([sys.executable, "-I", "-S", "-c", code], capture_output=True, text=True, check=True)
    assert set(done.stdout.split()) <= {"_socket", "guard", "guard.hooks", "guard.hooks.boundary"}
