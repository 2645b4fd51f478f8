"""The package, built and installed outside the checkout as a user would."""

import os
import subprocess
import sys
import sysconfig
import venv

import pytest
from driving import ROOT

TESTS = """
import shardcheck as sc
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict

def loader(scale):
    def load(model, state, ctx):
        state = {key: value * scale ** ctx.rank for key, value in state.items()}
        set_model_state_dict(model, state, options=StateDictOptions(full_state_dict=True))
    return load

faulty = sc.subject(lambda: nn.Linear(2, 2), shard="ddp", load=loader(2))
twin = sc.subject(lambda: nn.Linear(2, 2), shard="ddp", load=loader(1))
"""


def output_of(*words, **options):
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_catches_a_fault_and_passes_its_twin(tmp_path, source):
    venv.create(tmp_path / "env", with_pip=True)
    programs = tmp_path / "env/bin"
    requirement = f"git+file://{ROOT}"
    if source == "wheel":
        subprocess.run([programs / "pip", "wheel", "--quiet", "-w", tmp_path, ROOT], check=True)
        (requirement,) = tmp_path.glob("shardcheck-*.whl")
    subprocess.run([programs / "pip", "install", "--quiet", requirement], check=True)
    assert "torch" not in output_of(programs / "pip", "list")
    for line in output_of("ldd", programs / "shardcheck").splitlines():
        assert str(tmp_path) in line or line.split()[0].startswith(
            ("linux-vdso", "/lib", "libc.", "libm.")
        ), line

    # The user's own torch and pytest, which are lent here to save installing them.
    (packages,) = tmp_path.glob("env/lib/python*/site-packages")
    (packages / "lent.pth").write_text(sysconfig.get_path("purelib"))
    (tmp_path / "test_mine.py").write_text(TESTS)
    environment = {key: value for key, value in os.environ.items() if key != "SHARDCHECK"}
    command = [
        programs / "python",
        "-m",
        "pytest",
        "-v",
        "--shardcheck=--property load --cases 5 --world 2",
    ]
    told = output_of(*command, cwd=tmp_path, env=environment)
    assert "faulty FAILED" in told and "twin PASSED" in told, told
    assert "rank 1" in told and sys.prefix not in output_of(
        programs / "python", "-c", "import shardcheck; print(shardcheck.__file__)"
    )
