"""Two machines, each a network namespace that the test makes."""

import json
import os
import subprocess
import sys

import pytest
from driving import SHARDCHECK, assert_refused, wait_until

SUBJECTS = """
    from load_faults import empty_shard_crashes, floor_offset, skipped_collective

    def noting(model, state, ctx):
        network = os.readlink("/proc/self/ns/net")
        pathlib.Path(f"network-{ctx.rank}").write_text(network)
        load_by_copy(model, state, ctx)

    sound = sc.subject(table, params=SIZES, load=noting)
"""
FIRST = "10.231.0.1"


def ip(*words):
    return subprocess.run(["ip", *words], capture_output=True, text=True, check=True)


@pytest.fixture
def machines():
    names = [f"shardcheck-{os.getpid()}-{number}" for number in range(2)]
    try:
        ip("netns", "add", names[0])
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"network namespaces need iproute2 and root: {error}")
    try:
        ip("netns", "add", names[1])
        ip("-n", names[0], "link", "add", "wire", "type", "veth", "peer", "wire", "netns", names[1])
        for number, name in enumerate(names):
            ip("-n", name, "address", "add", f"10.231.0.{number + 1}/24", "dev", "wire")
            for link in ("lo", "wire"):
                ip("-n", name, "link", "set", link, "up")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


def start_on(driver, machine, launcher, *arguments):
    words = [SHARDCHECK, "run", *arguments, "--cluster", "--property", "load", "--world", "2"]
    words += ["--python", sys.executable, "--json", "report.json"]
    return subprocess.Popen(
        ["ip", "netns", "exec", machine, *launcher, *words],
        cwd=driver.folder,
        env=driver.environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_under_torchrun_faults_on_the_other_machine_are_found(cold_driver, machines):
    driver = cold_driver
    file = driver.write("subjects.py", SUBJECTS)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--nnodes=2"]
    torchrun += [f"--master-addr={FIRST}", "--master-port=29500"]
    first, second = (
        start_on(driver, name, [*torchrun, f"--node-rank={number}"], file, "--cases", "25")
        for number, name in enumerate(machines)
    )
    result = driver.finish(first)
    driver.finish(second)
    found = {one["subject"]: (one["kind"], one["ranks"]) for one in result.report["findings"]}
    assert found == {
        "empty_shard_crashes": ("crash", [1]),
        "floor_offset": ("values", [1]),
        "skipped_collective": ("hang", [1]),
    }
    assert "load_faults.py" in result.finding("empty_shard_crashes")["message"]
    assert result.report["environment"]["machines"] == 2
    assert len({(driver.folder / f"network-{rank}").read_text() for rank in range(2)}) == 2
    assert driver.processes() == []


def test_under_slurms_variables_a_lost_machine_is_named_and_blames_nobody(cold_driver, machines):
    driver = cold_driver
    target = driver.write("subjects.py", SUBJECTS) + "::sound"
    slurm = ["env", f"MASTER_ADDR={FIRST}", "MASTER_PORT=29500", "SLURM_NTASKS=2"]
    first, second = (
        start_on(driver, name, [*slurm, f"SLURM_PROCID={number}"], target, "--time", "600")
        for number, name in enumerate(machines)
    )
    wait_until((driver.folder / "network-1").exists, "the second machine is at work")
    ip("-n", machines[1], "link", "set", "wire", "down")
    assert (driver.finish(first).code, driver.finish(second).code) == (3, 3)
    report = json.loads((driver.folder / "report.json").read_text())
    assert report["findings"] == []
    assert "machine 1 was lost" in report["unchecked"][0]
    assert driver.processes() == []


def test_without_a_launcher(driver):
    assert_refused(
        driver.run("run", driver.write("subjects.py", SUBJECTS), "--cluster"), "torchrun"
    )
