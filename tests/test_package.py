"""The package as a whole: its layers, its import, its wheel and its environment variables."""

import ast
import collections
import graphlib
import importlib
import inspect
import os
import pickle
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

import phijax as px

ROOT = Path(__file__).parent.parent
LAYERS = ["core", "interop", "definitions", "lowering", "grad", "ops", "sparse", "array_api"]
LAYERS += ["model", "inference", "cli"]
OWN_LIBRARIES = {"model": ("google.protobuf", "safetensors"), "lowering": ("llvmlite",)}


def python(code, cwd=ROOT, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.relative_to(ROOT).parts[: -node.level] if node.level else ()
            module = ".".join([*package, *filter(None, [node.module])])
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    for path in (ROOT / "phijax" / layer).rglob("*.py"):
        for module in imported_modules(path):
            top, *rest = module.split(".")
            is_known = top in {"phijax", "jax", "numpy", *sys.stdlib_module_names}
            is_known |= top == "paddle" and path.parts[-3:-1] == ("formats", "live")
            assert is_known or module.startswith(OWN_LIBRARIES.get(layer, ())), (path, module)
            assert top != "phijax" or rest[0] in LAYERS[: LAYERS.index(layer) + 1], (path, module)
            assert layer != "model" or rest[:2] not in (["lowering", "cpu"], ["lowering", "gpu"])
            assert top != "jax" or not any(name.startswith("_") for name in rest), (path, module)


def test_no_folders_import_each_other():
    def folder_of(module):
        path = ROOT.joinpath(*module.split("."))
        return next(x for x in (path, *path.parents) if x.is_dir())

    needs = collections.defaultdict(set)
    for path in (ROOT / "phijax").rglob("*.py"):
        own = (x for x in imported_modules(path) if x.startswith("phijax."))
        needs[path.parent] |= set(map(folder_of, own)) - {path.parent}
    graphlib.TopologicalSorter(needs).prepare()


def test_the_version_is_the_projects():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert px.__version__ == project["version"]


def test_one_module_has_all_that_jax_may_change():
    unstable = re.compile(r"\bjax\.(core|extend|interpreters|__version_info__)\b")
    paths = (ROOT / "phijax").rglob("*.py")
    users = [path.name for path in paths if unstable.search(path.read_text(encoding="utf-8"))]
    assert users == ["compat.py"]


def test_importing_changes_nothing_and_starts_nothing():
    # With a platform that does not exist, starting a back end or making an array would raise.
    run = python(
        "import sys, jax; before = dict(jax.config.values); import phijax\n"
        "assert not [name for name in sys.modules if name.startswith('phijax.ops.')]\n"
        "phijax.add; assert 'phijax.ops.nn' not in sys.modules\n"
        "phijax.ops.public_ops(); exec('from phijax.grad import *', {})\n"
        "import phijax.lowering.cpu.xla, phijax.lowering.gpu.cuda\n"
        "assert all(jax.config.values[name] == value for name, value in before.items())\n"
        "assert not [name for name in sys.modules if 'pallas' in name and 'phijax' in name]\n"
        "assert not {'jax.experimental.pallas', 'llvmlite', 'phijax.model'} & set(sys.modules)\n"
        "assert 'phijax.array_api' not in sys.modules and phijax.array_api.linalg",
        JAX_PLATFORMS="nowhere",
    )
    assert run.returncode == 0, run.stderr


def test_ops_that_are_not_imported_yet_work_from_threads_and_under_chex():
    """chex patches `jax.lax.stop_gradient` with ones, and jit would keep what it then traced."""
    run = python(
        "import concurrent.futures, chex, numpy as np, phijax as px\n"
        "x = np.float32([3, 1, 2])\n"
        "chex.assert_numerical_grads(lambda x: px.argsort(x).out, (x,), order=1, eps=0.1)\n"
        "assert px.argsort(x).out.tolist() == [1, 2, 3]\n"
        "names = ['nms', 'adamw', 'conv2d', 'send_uv', 'flash_attn', 'svd', 'bernoulli', 'nms']\n"
        "with concurrent.futures.ThreadPoolExecutor(8) as pool:\n"
        "    assert [op.__name__ for op in pool.map(px.__getattr__, names)] == names\n"
    )
    assert run.returncode == 0, run.stderr


def test_what_is_imported_on_first_use_keeps_nothing_of_that_moment():
    for path in (ROOT / "phijax").rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        takes_it_from_jax = re.search(r"\.stop_gradient\(|jax.lax import .*stop_gradient", source)
        assert path.name == "compat.py" or not takes_it_from_jax, path
        assert "make_user_context" not in source or "core" in path.parts[-3:], path


def test_type_checkers_see_the_names_that_a_program_finds():
    """They follow the star imports in `ops`, which never run."""
    starred = imported_modules(ROOT / "phijax" / "ops" / "__init__.py")
    modules = [importlib.import_module(name[:-2]) for name in starred if name.endswith("*")]
    assert sorted(name for module in modules for name in module.__all__) == px.ops.__all__
    folders = {path.stem for path in (ROOT / "phijax" / "ops").glob("[a-z]*")}
    assert folders == set(px.ops._FAMILIES)
    named = imported_modules(ROOT / "phijax" / "grad" / "__init__.py")
    for module, name in (x.rsplit(".", 1) for x in named if x.startswith("phijax.grad.")):
        assert getattr(px.grad, name) is getattr(sys.modules[module], name)


@pytest.mark.parametrize("package", [px, px.ops, px.grad], ids=lambda x: x.__name__)
def test_every_name_is_listed_and_can_be_imported_and_pickled(package):
    names = {}
    exec(f"from {package.__name__} import *", names)
    assert set(package.__all__) == names.keys() - {"__builtins__"} <= set(dir(package))
    for function in filter(inspect.isfunction, names.values()):
        assert pickle.loads(pickle.dumps(function)) is function


def test_environment_variables():
    code = (
        "import sys, phijax as px; out = px.abs([-1])\n"
        "has_pallas = 'jax.experimental.pallas' in sys.modules\n"
        "print(px.lowering.current(), out.dtype, out.device.platform, has_pallas)"
    )
    run = python(code, PHIJAX_LOWERING="", JAX_ENABLE_X64="0", JAX_PLATFORMS="cpu")
    assert run.stdout == "auto int32 cpu False\n"
    run = python(code, PHIJAX_LOWERING="xla", JAX_ENABLE_X64="1", JAX_PLATFORMS="cpu")
    assert run.stdout == "xla int64 cpu False\n"
    assert "PHIJAX_LOWERING: expected one of" in python(code, PHIJAX_LOWERING="fast").stderr


def test_the_wheel_works_outside_the_checkout(tmp_path):
    built = python(f"from flit_core import buildapi; buildapi.build_wheel({str(tmp_path)!r})")
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    assert (tmp_path / "phijax" / "py.typed").exists()
    code = "import phijax as px; px.lowering.gpu.measured.winners(); print(px.__file__, px.abs(-2))"
    assert python(code, cwd=tmp_path).stdout == f"{tmp_path / 'phijax' / '__init__.py'} 2\n"
