"""CUDA tensors on gloo and NCCL, the most telling first. One GPU is enough.

SHARDCHECK_REQUIRE_GPU=1 turns a skip into a failure. SHARDCHECK_REHEARSE=1 runs the same commands
on the CPU, with gloo in NCCL's place.
"""

import os
import subprocess
import sys

import pytest
from driving import FIXTURES, ROOT
from faults import FAULTS, TWINS, cases_to_find, property_of

STACKS = ROOT / "suites/wrapper_stacks.py"
SUBJECTS = FIXTURES / "gpu_subjects.py"
REHEARSAL = os.environ.get("SHARDCHECK_REHEARSE") == "1"
DEVICE = "cpu" if REHEARSAL else "cuda"
SHARED_GPU = ("--ranks", "gloo", "--device", DEVICE, "--world", 2, "--require", DEVICE)
NCCL = ("--ranks", "gloo" if REHEARSAL else "nccl", "--device", DEVICE, "--require", DEVICE)

pytestmark = pytest.mark.gpu


@pytest.fixture
def gpus(driver):
    import torch

    count = 1 if REHEARSAL else torch.cuda.device_count()
    if count == 0:
        stop = pytest.fail if os.environ.get("SHARDCHECK_REQUIRE_GPU") == "1" else pytest.skip
        stop(f"torch {torch.__version__} sees no GPU")
    driver.show_gpus()
    return count


def compared(result):
    return {check["property"] for check in result.report["checks"] if check["cases"]["compared"]}


def test_gloo_splits_tensors_on_one_gpu_under_every_property(driver, gpus):
    result = driver.run("run", f"{SUBJECTS}::correct", "--cases", 4, *SHARED_GPU)
    assert result.code == 0 and result.report["cases"]["split"] > 0, result
    assert compared(result) >= {"load", "names", "save", "reshard", "optimizer", "refusal"}
    assert compared(result) >= {"output", "leaks"}


def test_nccl_with_a_rank_on_each_gpu(driver, gpus):
    result = driver.run("run", f"{SUBJECTS}::correct", STACKS, "--cases", 4, "--world", gpus, *NCCL)
    assert result.code == 0, result


def test_faults_are_found(driver, gpus):
    targets = [f"{FIXTURES}/load_faults.py::floor_offset*", f"{SUBJECTS}::loads_nothing"]
    options = ("--property", "load", "--cases", 12, "--no-shrink", *SHARED_GPU)
    result = driver.run("run", *targets, f"{SUBJECTS}::buffer_on_cpu", *options)
    found = {finding["subject"]: finding["code"] for finding in result.report["findings"]}
    assert found.pop("buffer_on_cpu", None) == (None if REHEARSAL else "wrong_device"), result
    assert found.keys() == {"floor_offset", "loads_nothing"}, result
    assert driver.repro(result.finding("floor_offset")).returncode == 1


def test_goldens_from_the_cpu_hold(driver, gpus):
    target = (f"{SUBJECTS}::correct", "--dir", "golden", "--property", "output")
    assert driver.run("golden", "record", *target, "--cases", 2, "--device", "cpu").code == 0
    assert driver.run("golden", "check", *target, *SHARED_GPU).code == 0


def test_a_trainer_resumes_and_its_fault_is_found(driver, gpus):
    targets = [f"{FIXTURES}/trainer_faults.py::{name}" for name in ("twin", "masters")]
    options = ("--property", "resume", "--cases", 1, "--no-shrink", *SHARED_GPU)
    result = driver.run("run", *targets, *options)
    assert [finding["subject"] for finding in result.report["findings"]] == ["masters"], result
    assert result.checks("twin")[0]["cases"]["compared"] == 1


def test_a_trainer_survives_a_kill(driver, gpus):
    options = ("--property", "preemption", "--cases", 1, "--world", 1, *NCCL)
    assert driver.run("run", f"{FIXTURES}/trainer_faults.py::twin", *options).code == 0


@pytest.mark.parametrize("name", ["resize", "quantized", "mapping", "sync"])
def test_a_twin_passes_a_property_with_needs_of_its_own(driver, gpus, name):
    result = driver.run("run", f"{SUBJECTS}::{name}", "--property", name, "--cases", 2, *SHARED_GPU)
    assert result.code == 0 and compared(result) == {name}, result


def test_nccl_with_too_few_gpus_is_no_pass(driver, gpus):
    options = ("--property", "load", "--cases", 2, "--world", f"1,{gpus + 1}", *NCCL)
    assert driver.run("run", f"{SUBJECTS}::correct", *options).code == 3


def test_a_refusal_keeps_its_ranks(driver, gpus):
    text = """
    def build():
        pathlib.Path(f"{os.getpid()}.pid").touch()
        return nn.Linear(2, 4)

    linear = sc.subject(build)
    """
    options = ("--property", "refusal", "--cases", 20, "--world", 1, *NCCL)
    assert driver.run("run", driver.write("pids.py", text), *options).code == 0
    assert len(list(driver.folder.glob("*.pid"))) < 10


def test_idle_ranks_keep_no_memory(driver, gpus):
    text = """
    def build(**sizes):
        assert torch.cuda.memory_reserved() < 2**28
        return table(**sizes)

    def load(model, state, ctx):
        torch.empty(2**29, dtype=torch.uint8, device=ctx.device)
        load_by_copy(model, state, ctx)

    wasteful = sc.subject(build, params=SIZES, load=load, init="eager")
    """
    options = ("--property", "load", "--cases", 6, "--no-shrink", *SHARED_GPU)
    assert driver.run("run", driver.write("wasteful.py", text), *options).code == 0


def test_cpu_ranks_leave_the_gpu_alone_though_the_file_looks_for_one(driver, gpus):
    text = """
    assert torch.cuda.is_available() or os.environ["CUDA_VISIBLE_DEVICES"] == ""

    def load(model, state, ctx):
        load_by_copy(model, state, ctx)
        assert torch.cuda.is_initialized() == (ctx.device.type == "cuda")

    looking = sc.subject(table, params=SIZES, load=load)
    """
    run = ("run", driver.write("looking.py", text), "--property", "reshard,leaks", "--cases", 6)
    assert driver.run(*run, "--ranks", "gloo", "--device", "cpu", "--world", 2).code == 0
    assert driver.run(*run, "--world", 1, *NCCL).code == 0


def test_on_ranks_runs_under_pytest(driver, gpus):
    text = f"""
    @sc.on_ranks({gpus}, ranks="{NCCL[1]}", device="{DEVICE}")
    def test_sum(ctx):
        total = torch.ones(1, device=ctx.device)
        dist.all_reduce(total)
        assert total == ctx.world and total.device.type == "{DEVICE}"
    """
    command = [sys.executable, "-m", "pytest", "-p", "shardcheck.pytest_plugin"]
    environment = {**driver.environment, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment["PYTHONPATH"] = f"{ROOT}/harness/python:{os.environ.get('PYTHONPATH', '')}"
    file = driver.write("test_sum.py", text)
    subprocess.run([*command, file], cwd=driver.folder, env=environment, check=True)


def test_a_gather_is_over_a_memory_budget(driver, gpus):
    target = f"{FIXTURES}/memory_budgets.py::gathers_to_*"
    result = driver.run("run", target, "--cases", 4, "--no-shrink", *SHARED_GPU)
    found = {(finding["subject"], finding["kind"]) for finding in result.report["findings"]}
    assert found == {("gathers_to_load", "memory"), ("gathers_to_save", "memory")}, result


@pytest.mark.parametrize("file", dict.fromkeys(fault[0] for fault in FAULTS))
def test_every_fixture_fails_and_its_twin_passes(driver, gpus, file):
    faults = {fault[1] for fault in FAULTS if fault[0] == file}
    twins = [twin for of, twin in TWINS if of == file]
    targets = [f"{FIXTURES / file}.py::{name}" for name in (*sorted(faults), *twins)]
    options = ("--property", property_of(file), "--cases", cases_to_find(file), "--no-shrink")
    result = driver.run("run", *targets, *options, "--ranks", "gloo", "--device", DEVICE)
    assert {finding["subject"] for finding in result.report["findings"]} == faults, result
    for twin in twins:
        assert result.checks(twin)[0]["cases"]["compared"] == cases_to_find(file), result


if REHEARSAL:
    # The CPU and gloo cannot stand in there.
    del test_nccl_with_too_few_gpus_is_no_pass
    del test_cpu_ranks_leave_the_gpu_alone_though_the_file_looks_for_one
