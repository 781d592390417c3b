"""`inference.install()` and `phijax exec`, each in a process of its own."""

import os
import subprocess
import sys
import sysconfig
import textwrap
import venv
from pathlib import Path

import pytest

from tests.test_package import ROOT

CLIENT = f"""
import multiprocessing, subprocess, sys
import numpy as np
import paddle
from paddle.inference import Config, create_predictor

def moods():
    predictor = create_predictor(Config({str(ROOT / "examples/moods")!r}, "inference"))
    (scores,) = predictor.run([np.load({str(ROOT / "examples/moods/faces.npy")!r})])
    return scores.numpy().argmax(1).tolist(), Config.__module__

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(sys.argv[1:], *pool.apply(moods))
    subprocess.check_call([sys.executable, "-c", "import sys; assert 'jax' not in sys.modules"])
    sys.exit(7)
"""


@pytest.fixture(scope="module")
def without_paddle(tmp_path_factory):
    """An interpreter with all our packages but that."""
    folder = tmp_path_factory.mktemp("venv")
    venv.create(folder, symlinks=True)
    (own,) = folder.glob("lib/*/site-packages")
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if not package.name.startswith("paddle"):
            (own / package.name).symlink_to(package)
    return folder / "bin" / "python"


def run(interpreter, *arguments, cwd=ROOT, paths=()):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [ROOT, *paths]))}
    environment["JAX_PLATFORMS"] = "cpu"
    command = [interpreter, *arguments]
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def after_install(interpreter, code, **options):
    start = "import sys, phijax; phijax.inference.install(); phijax.inference.install()\n"
    result = run(interpreter, "-c", start + textwrap.dedent(code), **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("program", [["app/client.py"], ["-m", "app.client"]], ids=" ".join)
def test_a_client_and_its_worker_run_without_paddle(without_paddle, tmp_path, program):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "client.py").write_text(CLIENT)
    result = run(without_paddle, "-m", "phijax", "exec", *program, "--help", "-m", cwd=tmp_path)
    assert result.stdout == "['--help', '-m'] [0, 1, 2, 3] phijax.inference.config\n"
    assert result.returncode == 7, result.stderr


def test_the_stand_in_knows_the_devices_and_nothing_else(without_paddle, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('their own')")
    code = """
        import importlib.util, subprocess, pytest
        assert importlib.util.find_spec("paddle") and "paddle" not in sys.modules
        import paddle.device.cuda, paddle.inference as inference
        assert inference is phijax.inference is paddle.inference
        assert paddle.__version__ == paddle.version.full_version == "3.3.1"
        assert not paddle.is_compiled_with_cuda() and paddle.device.cuda.device_count() == 0
        paddle.set_device("cpu")
        assert paddle.device.get_device() == "cpu"
        pytest.raises(ValueError, paddle.set_device, "gpu").match("one of ..cpu.., received")
        for line in "paddle.to_tensor", "import paddle.nn.functional", "from paddle import nn":
            with pytest.raises((AttributeError, ImportError), match="paddle.* needs Paddle"):
                exec(line)
        assert not hasattr(paddle.device, "Stream")
        sys.stdout.flush()
        subprocess.run([sys.executable, "-c", "pass"])
    """
    assert after_install(without_paddle, code, paths=[tmp_path]) == "their own\n" * 2


@pytest.mark.slow
@pytest.mark.usefixtures("paddle")
@pytest.mark.parametrize("use", ["import paddle.nn.functional", "device.Stream"])
def test_an_installed_paddle_is_imported_once_it_is_used(use):
    code = f"""
        import paddle
        from paddle import device, inference
        def facts():
            return paddle.__version__, paddle.is_compiled_with_cuda(), device.get_device()
        before = facts()
        assert not hasattr(paddle, "__wrapped__") and "paddle.base" not in sys.modules
        {use}
        assert "paddle.base" in sys.modules and facts() == before
        assert paddle is sys.modules["paddle"] and paddle.inference is inference is phijax.inference
        assert device.get_device is paddle.device.get_device is paddle.get_device
        assert paddle.get_device.__module__ == "paddle.device"
        assert paddle.nn.functional is sys.modules["paddle.nn.functional"]
        print(paddle.nn.functional.relu(paddle.to_tensor([-1.0, 2.0])).tolist())
    """
    assert after_install(sys.executable, code) == "[0.0, 2.0]\n"


def test_a_paddle_that_is_imported_already(paddle, monkeypatch):
    from phijax import inference

    monkeypatch.setenv("PYTHONPATH", "")
    monkeypatch.setattr(paddle, "inference", paddle.inference)
    monkeypatch.setitem(sys.modules, "paddle.inference", paddle.inference)
    inference.install()
    from paddle.inference import Config

    assert Config is paddle.inference.Config is inference.Config


def test_a_missing_program_is_one_line():
    result = run(sys.executable, "-m", "phijax", "exec", "nowhere.py")
    assert (result.returncode, result.stderr) == (1, "phijax: there is no file 'nowhere.py'\n")
