"""`shardcheck resume`, on a script that needs no torch and so starts at once."""

import subprocess
import sys
import textwrap

import pytest
from driving import SHARDCHECK, Driver, assert_refused, wait_until

SCRIPT = """
    import json, os, pathlib, random, shutil, struct, subprocess, sys, tempfile, time
    folder, fault = pathlib.Path(sys.argv[1]), sys.argv[2]
    random.seed(None if fault == "unseeded" else 0)
    done, weight = 0, 0.0
    subprocess.Popen(["sleep", "600"], start_new_session=True)

    if not (folder / "config").exists():
        (folder / "config").write_text(fault)
    (folder / "config").read_text()

    def whole():
        found = folder.glob("step-*/" + ("" if fault == "any_folder" else "state"))
        return sorted(path if path.is_dir() else path.parent for path in found)

    if whole() and fault != "never_resumes":
        done, weight, (version, words, more) = json.loads((whole()[-1] / "state").read_text())
        if fault != "generator":
            random.setstate((version, tuple(words), more))
    while fault == "waits" and done and list(folder.glob("tmp*")):
        time.sleep(1)
    for step in range(done + 1, 7):
        weight += random.random()
        time.sleep(0.1 if os.environ.get("SLOW") else 0)
        with open(folder / "log.txt", "a") as log:
            print(step, file=log)
        if fault == "never_saves":
            continue
        for old in whole()[: None if fault == "removes_first" else -1]:
            shutil.rmtree(old)
        (folder / f"step-{step}").mkdir(exist_ok=True)
        state = folder / f"step-{step}/state"
        part = state if fault == "in_place" else pathlib.Path(tempfile.mkstemp(dir=folder)[1])
        part.write_text(json.dumps([step, weight, random.getstate()]))
        part.replace(state)
    header = json.dumps({"weight": {"dtype": "F64", "shape": [1], "data_offsets": [0, 8]}}).encode()
    if fault != "no_result":
        data = struct.pack(f"<Q{len(header)}sd", len(header), header, weight)
        (folder / "final.safetensors").write_bytes(data)
    if fault == "generator" and not (folder / "link.safetensors").is_symlink():
        (folder / "link.safetensors").symlink_to(folder / "final.safetensors")
    sys.exit(fault == "fails" and "out of data")
"""

# Stands in for srun: the script is started by a server, and so is no descendant of the command.
LAUNCHER = """
    import json, select, signal, socket, subprocess, sys
    if len(sys.argv) == 1:
        server = socket.socket(socket.AF_UNIX)
        server.bind("launcher")
        server.listen()
        while True:
            client = server.accept()[0]
            task = subprocess.Popen(json.loads(client.recv(9999)))
            while task.poll() is None:
                if select.select([client], [], [], 0.001)[0]:
                    task.kill()
            client.close()
    client = socket.socket(socket.AF_UNIX)
    client.connect("launcher")
    client.send(json.dumps(sys.argv[1:]).encode())
    client.recv(1)
"""


@pytest.fixture
def driver(tmp_path):
    (tmp_path / "train.py").write_text(textwrap.dedent(SCRIPT))
    return Driver(tmp_path, sys.executable)


def start(driver, command, *options, compare="final.safetensors"):
    words = [SHARDCHECK, "resume", "--compare", compare, "--json", "report.json", *options, "--"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*words, *command], cwd=driver.folder, env=driver.environment, **pipes)


def resume(driver, fault, *options, **more):
    command = [sys.executable, "-S", "train.py", "{dir}", fault]
    return driver.finish(start(driver, command, *options, **more))


def test_a_correct_script_passes_and_leaves_nothing_behind(driver):
    result = resume(driver, "none", "--junit", "report.xml", "--html", "report.html")
    assert result.code == 0 and result.report["cases"]["compared"] >= 8, result
    assert driver.processes() == [] and not list((driver.folder / ".shardcheck").iterdir())


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("generator", "resume_differs"),
        ("any_folder", "raised"),
        ("in_place", "raised"),
        ("removes_first", "wrong_step"),
    ],
)
def test_a_faulty_script_is_found(driver, fault, code):
    (finding,) = resume(driver, fault).report["findings"]
    assert finding["code"] == code and finding["interruption"]["operation"] and finding["folder"]


def test_a_result_that_is_a_link_is_not_compared_with_itself(driver):
    assert resume(driver, "generator", "--cases", "3", compare="link.safetensors").code == 1


def test_kills_that_mostly_miss_are_no_pass(driver):
    script = driver.folder / "train.py"
    counting = """
with open("runs", "a") as runs:
    for letter in "abcdefghijklmnopqrstuvwxyz" * (runs.tell() < 2):
        (folder / letter).write_text("only in the straight runs")
    runs.write(".")
"""
    script.write_text(script.read_text().replace("def whole():", counting + "def whole():"))
    result = resume(driver, "none")
    assert result.code == 3 and "kills met their operation" in result.out, result


def test_a_script_that_never_ends_again_is_found(driver):
    (finding,) = resume(driver, "waits", "--timeout", "3").report["findings"]
    assert finding["kind"] == "hang" and driver.processes() == []


def test_a_script_with_no_seed_is_unchecked(driver):
    result = resume(driver, "unseeded")
    assert result.code == 3 and "two straight runs differ" in result.out and "weight" in result.out


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("never_saves", "never saves"),
        ("never_resumes", "never resumes"),
        ("no_result", "leaves no final.safetensors"),
        ("fails", "out of data"),
    ],
)
def test_a_script_that_cannot_be_checked_is_refused(driver, fault, cause):
    assert_refused(resume(driver, fault), cause)


def test_bad_arguments_are_refused(driver):
    assert_refused(resume(driver, "none", compare="../final.pt"), "a path inside {dir}")
    assert_refused(resume(driver, "none", compare="log.txt"), "log.txt")
    assert_refused(driver.finish(start(driver, ["true"])), "has no {dir}")
    assert_refused(driver.finish(start(driver, ["no-such-program", "{dir}"])), "cannot run")


def test_no_process_outlives_the_command(driver):
    process = start(driver, ["sh", "-c", "setsid sleep 600 & touch started; sleep 600", "{dir}"])
    wait_until((driver.folder / "started").exists, "the script has started")
    process.kill()
    driver.finish(process)
    wait_until(lambda: not driver.processes(), "all have ended")


@pytest.mark.parametrize(("fault", "exit_code"), [("none", 0), ("generator", 1)])
def test_a_script_that_a_server_starts_is_killed_by_looks(driver, fault, exit_code):
    (driver.folder / "launcher.py").write_text(textwrap.dedent(LAUNCHER))
    script = driver.folder / "train.py"
    script.write_text(script.read_text().replace('["sleep", "600"]', '["true"]'))
    server = subprocess.Popen([sys.executable, "launcher.py"], cwd=driver.folder, env={"SLOW": "1"})
    try:
        wait_until((driver.folder / "launcher").exists, "the server listens")
        command = [sys.executable, "launcher.py", sys.executable, "-S", "train.py", "{dir}", fault]
        result = driver.finish(start(driver, command, "--cases", "6"))
    finally:
        server.kill()
        server.wait()
    assert result.code == exit_code and "do not descend" in result.out, result
