"""Real processes that are interrupted, killed, stopped or slow."""

import os
import pty
import signal

from driving import wait_until

STUCK = """
    def lose_a_row(model, state, ctx):
        load_by_copy(model, {"weight": state["weight"] * 2}, ctx)

    def spawn_and_wait(model, state, ctx):
        import subprocess
        subprocess.Popen(["sleep", "600"], start_new_session=True)
        pathlib.Path(f"waiting-{ctx.rank}").touch()
        time.sleep(600)

    faulty = sc.subject(table, params=SIZES, load=lose_a_row)
    stuck = sc.subject(table, params=SIZES, load=spawn_and_wait)
"""


def start_stuck(driver, target):
    driver.write("stuck.py", STUCK)
    options = ["--property", "load", "--world", "2", "--cases", "2", "--timeout", "500"]
    process = driver.start("run", target, *options)
    wait_until((driver.folder / "waiting-1").exists, "the ranks are stuck")
    return process


def test_ctrl_c_ends_every_rank_and_keeps_findings(cold_driver):
    driver = cold_driver
    process = start_stuck(driver, "stuck.py")
    process.send_signal(signal.SIGINT)
    result = driver.finish(process)
    assert result.code == 1, result
    assert "the run was interrupted" in result.report["unchecked"]
    assert (driver.folder / result.finding("faulty")["replay"]).exists()
    assert driver.processes() == []
    assert list(driver.temporary.glob("shardcheck-*")) == []


def test_nothing_outlives_a_killed_driver(cold_driver):
    driver = cold_driver
    process = start_stuck(driver, "stuck.py::stuck")
    assert len(driver.processes()) > 4
    process.kill()
    driver.finish(process)
    wait_until(lambda: not driver.processes(), "the ranks and their children have ended")
    assert list(driver.temporary.glob("shardcheck-*")) == []


def test_blame_falls_on_the_cause_and_not_on_its_victims(driver):
    file = driver.write(
        "endings.py",
        """
        def on_last_rank(action):
            def load(model, state, ctx):
                load_by_copy(model, state, ctx)
                if ctx.rank == 2:
                    action()
                dist.all_reduce(torch.ones(1))
            return sc.subject(table, params=dict(rows=3, width=1), dtype="float32", load=load)

        def refuse():
            raise KeyError("<b>\\x1b[2J")

        killed = on_last_rank(lambda: os.kill(os.getpid(), signal.SIGKILL))
        exited = on_last_rank(lambda: os._exit(0))
        raising = on_last_rank(refuse)
        other_call = on_last_rank(lambda: dist.recv(torch.ones(1), 0))
        slow = on_last_rank(lambda: time.sleep(1))
        """,
    )
    result = driver.run("run", file, "--property", "load", "--world", "3", "--cases", "1")
    blamed = {
        found["subject"]: (found["kind"], found["ranks"]) for found in result.report["findings"]
    }
    assert blamed == {
        "killed": ("crash", [2]),
        "exited": ("crash", [2]),
        "raising": ("raised", [2]),
        "other_call": ("hang", [2]),
    }, result
    assert "SIGKILL" in result.finding("killed")["message"]
    assert "in refuse" in result.finding("raising")["message"]
    assert "_rank/rank.py" not in result.out
    assert "\x1b" not in result.out
    assert result.checks("slow")[0]["cases"]["compared"] == 1


def test_a_deadline_without_proof_is_inconclusive(cold_driver):
    driver = cold_driver
    driver.write("stuck.py", STUCK)
    result = driver.run("run", "stuck.py::stuck", "--property", "load", "--timeout", "3")
    assert (result.code, result.report["verdict"]) == (3, "unchecked"), result
    assert "in spawn_and_wait" in result.out
    assert driver.processes() == []


def test_a_terminal_gets_progress_and_colour(driver):
    driver.environment["TERM"] = "xterm"
    driver.environment.pop("NO_COLOR", None)
    file = driver.write("plain.py", "plain = sc.subject(table, params=SIZES)")
    ours, theirs = pty.openpty()
    process = driver.start(
        "run", file, "--cases", "3", "--world", "1", stdout=theirs, stderr=theirs
    )
    assert driver.finish(process).code == 0
    os.set_blocking(ours, False)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert "\r\x1b[Kimporting torch" in shown
    assert "\x1b[1;32mok" in shown
