import importlib
import pkgutil
import subprocess
import sys

import pytest

import guard

MODULES = [module.name for module in pkgutil.walk_packages(guard.__path__, "guard.")]


@pytest.mark.parametrize("name", MODULES)
def test_a_module_needs_no_name_that_exists_only_for_the_type_checker(name):
    assert importlib.import_module(name).__name__ == name


@pytest.mark.parametrize("handler", ["gate", "switch_guard"])
def test_the_hot_path_imports_nothing_slow(handler):
    code = (
        f"import sys; sys.path += {sys.path!r}; import guard.hooks.dispatch, guard.hooks.{handler}; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-I", "-S", "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"re", "json", "typing", "enum", "collections", "hashlib", "dataclasses"} & set(loaded.split())
