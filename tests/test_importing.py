import pytest

import planner as pl
from planner import interface
from tests.helpers import run_python


def loaded_after(code, *libraries):
    script = f"{code}\nimport sys; print([name for name in {libraries} if name in sys.modules])"
    return run_python("-c", script).stdout.splitlines()[-1]


@pytest.mark.parametrize("argument", ["--help", "--version", "manual"])
def test_the_package_and_the_help_load_no_opencl(argument):
    code = f"import planner.cli; planner.cli.app([{argument!r}], standalone_mode=False)"
    assert loaded_after(code, "pyopencl", "kernels_cl", "pandas", "scipy") == "[]"


def test_the_public_names_touch_no_driver_and_no_heavy_library():
    code = "import pyopencl; pyopencl.get_platforms = None; from planner import *; plan, Spec"
    assert loaded_after(code, "pandas", "scipy", "onnx") == "[]"


def test_the_public_names_are_listed_before_any_is_used():
    listed = run_python("-c", "import planner; print(*dir(planner))").stdout.split()
    assert set(listed) >= set(interface.__all__)
    assert pl.__all__ == interface.__all__


@pytest.mark.parametrize("name", ["paln", "plan.x", "", "__main__"])
def test_an_unknown_name_is_an_attribute_error(name):
    with pytest.raises(AttributeError, match="module 'planner' has no attribute"):
        getattr(pl, name)


@pytest.mark.parametrize(
    "module", ["planner.interface", "planner.onnx.backend", "planner.restoring", "kernels_cl"]
)
def test_each_way_in_works_without_a_cache_folder(module, tmp_path):
    (tmp_path / "file").touch()
    done = run_python("-c", f"import {module}", XDG_CACHE_HOME=str(tmp_path / "file" / "cache"))
    assert (done.returncode, done.stderr) == (0, "")
