"""Trainers: resume and preemption. ci/soak shrinks every fault, and runs 200 cases of each twin."""

import json
import os
import sys

import pytest
from driving import FIXTURES, Driver, assert_refused

FAULTS = FIXTURES / "trainer_faults.py"
SHARDED = FIXTURES / "sharded_trainers.py"
THOROUGH = "SHARDCHECK_THOROUGH" in os.environ

# The code, the state that is named, and the options of the smallest case.
RESUME_FAULTS = {
    "torch_generator": ("resume_differs", "torch's global generator", {}),
    "numpy_generator": ("resume_differs", "NumPy's global generator", {}),
    "python_generator": ("resume_differs", "Python's global generator", {}),
    "shuffler": ("resume_differs", "trainer.batches.generator", {"stop": "4"}),
    "data_position": ("resume_differs", "trainer.batches.position", {}),
    "scheduler": ("resume_differs", "trainer.scheduler.last_epoch", {}),
    "average": ("resume_differs", "trainer.average.", {}),
    "masters": ("resume_differs", "trainer.masters[", {}),
    "momentum": ("resume_differs", "trainer.optimizer.state", {}),
    "second_resume": ("resume_differs", "Python's global generator", {"second_stop_after": "1"}),
    "save_draws": ("save_changes_run", "Python's global generator", {}),
    "off_by_one": ("wrong_step", None, {}),
    "no_snapshot": ("resume_differs", "trainer.", {}),
}
# The code, and the interruption that the fault needs.
PREEMPTION_FAULTS = {
    "any_folder": ("raised", None),
    "no_barrier": ("raised", None),
    "in_place": ("raised", None),
    "each_rank_renames": ("wrong_step", None),
    "removes_first": ("wrong_step", None),
    "commits_anyway": ("raised", "kill_one"),
    "swallows_errors": ("raised", "full_disk"),
    "trips_over_leftovers": ("raised", None),
}
# With these, the first case has that interruption.
SEEDS = {"commits_anyway": 1, "swallows_errors": 2}
QUICK = {"shuffler", "masters", "second_resume", "save_draws", "off_by_one", "no_snapshot"}
QUICK |= {"no_barrier", "each_rank_renames", "commits_anyway", "swallows_errors"}


def chosen(faults):
    return [name for name in faults if THOROUGH or name in QUICK]


@pytest.mark.parametrize("name", chosen(RESUME_FAULTS))
def test_a_faulty_resume_is_found_and_its_state_is_named(driver, name):
    code, state, options = RESUME_FAULTS[name]
    effort = ("--cases", 12) if THOROUGH else ("--cases", 4, "--world", 1, "--no-shrink")
    result = driver.run("run", f"{FAULTS}::{name}", "--property", "resume", *effort)
    finding = result.finding(name)
    assert finding["code"] == code
    if state:
        assert finding["confirmed"] and finding["state"][0].startswith(state)
        assert not any("started" in path for path in finding["state"])
    if THOROUGH:
        assert (finding["case"].get("options", {}), finding["case"]["world"]) == (options, 1)
    if THOROUGH or name in ("masters", "no_snapshot"):
        assert driver.repro(finding).returncode == 1


@pytest.mark.parametrize("name", chosen(PREEMPTION_FAULTS))
def test_a_faulty_save_is_found_with_its_operation_and_folder(driver, name):
    code, needs = PREEMPTION_FAULTS[name]
    quick = ("--cases", 1, "--seed", SEEDS.get(name, 0), "--no-shrink")
    effort = ("--cases", 12) if THOROUGH else quick
    result = driver.run(
        "run", f"{FAULTS}::{name}", "--property", "preemption", "--world", 2, *effort
    )
    finding = result.findings(name)[0]
    # Where ranks race, either symptom may come first.
    assert finding["code"] == code or (name, finding["code"]) == ("in_place", "wrong_step")
    assert needs in (None, finding["interruption"]["by"])
    left = (driver.folder / finding["replay"]).with_name("left")
    for entry in finding["folder"]:
        assert (
            entry["path"].endswith("/") or (left / entry["path"]).stat().st_size == entry["bytes"]
        )
    if THOROUGH:
        assert "earlier_saves" not in finding["case"].get("options", {})
    if THOROUGH or name == "no_barrier":
        assert driver.repro(finding).returncode == 1


def test_a_load_that_waits_for_ever_is_a_finding(driver):
    options = ("--property", "preemption", "--world", 1, "--cases", 1, "--timeout", 3)
    finding = driver.run("run", f"{FAULTS}::waits_for_mark", *options).finding("waits_for_mark")
    assert (finding["kind"], finding["code"], finding["step"]) == ("hang", "stalled", "load")


@pytest.mark.parametrize("name", ["twin", "asynchronous_twin"])
def test_a_twin_passes(driver, name):
    result = driver.run("run", f"{FAULTS}::{name}", "--world", 2, "--cases", 1)
    assert result.code == 0, result
    assert result.checks(name)[1]["interruptions"] >= 8


if THOROUGH:

    @pytest.mark.parametrize(
        ("name", "checked"),
        [("twin", "resume"), ("asynchronous_twin", "resume"), ("twin", "preemption")],
    )
    def test_a_twin_passes_many_cases(driver, name, checked):
        options = ("--property", checked, "--world", "1,2", "--cases", 200)
        assert driver.run("run", f"{FAULTS}::{name}", *options).code == 0


def test_a_resume_at_another_world_size_is_held_to_the_saved_state(driver):
    options = ("--property", "resume", "--world", "1,2", "--cases", 1, "--no-shrink")
    result = driver.run("run", SHARDED, *options)
    assert not result.findings("twin") and not result.checks("twin")[0]["notes"]
    assert all("exp_avg" in key for key in result.finding("drops_moments")["keys"])
    assert "after one more step" in result.finding("rescales_position")["message"]
    assert driver.repro(result.finding("drops_moments")).returncode == 1


def test_a_saved_case_and_its_script_pass_once_the_trainer_is_fixed(driver):
    text = "import trainer_faults\nloop = trainer_faults.{}"
    file = driver.write("loop.py", text.format("any_folder"))
    options = ("--property", "preemption", "--world", 1, "--cases", 1, "--no-shrink")
    finding = driver.run("run", file, *options).finding("loop")
    assert driver.run("replay", finding["replay"], "--git-bisect").code == 1
    driver.write("loop.py", text.format("twin"))
    assert driver.run("replay", finding["replay"], "--git-bisect").code == 0
    assert driver.repro(finding).returncode == 0


UNUSUAL = """
    import random, subprocess, types
    random.seed(1)

    class Counter:
        def __init__(self, ctx):
            self.done = 0
        def step(self):
            self.done += 1
            return self.done
        def save(self, folder):
            (folder / "new").write_text(str(self.done))
            os.replace(folder / "new", folder / "done")
        def load(self, folder):
            self.done = int((folder / "done").read_text())
            return self.done

    def trainer(steps=3, **methods):
        return sc.trainer(type("Loop", (Counter,), methods), steps=steps)

    def noisy(draw):
        return trainer(step=lambda self: Counter.step(self) + float(draw()))

    def by_shell(self, folder):
        subprocess.run(["sh", "-c", f"printf {self.done} > done"], cwd=folder)

    def with_daemon(self, folder):
        subprocess.run(["sh", "-c", "setsid sleep 600 &"])
        Counter.save(self, folder)

    class Replicated(Counter):
        def __init__(self, ctx):
            torch.manual_seed(0)
            layers = nn.Sequential(nn.Linear(3, 9), nn.Linear(9, 5), nn.Linear(5, 1))
            self.model, self.ctx, self.done = nn.parallel.DistributedDataParallel(layers), ctx, 0
        def step(self):
            torch.manual_seed(Counter.step(self) * 10 + self.ctx.rank)
            self.model.zero_grad()
            self.model(torch.randn(2, 3)).square().mean().backward()
            torch.optim.SGD(self.model.parameters(), lr=0.5).step()
        def save(self, folder):
            torch.save((self.done, self.model.state_dict()), folder / str(self.ctx.rank))
        def load(self, folder):
            self.done, state = torch.load(folder / str(self.ctx.rank))
            self.model.load_state_dict(state)
            return torch.tensor(self.done)

    def aliasing(self):
        one = torch.tensor(Counter.step(self))
        return {"a": one, "b": one if "loaded" in vars(self) else one.clone()}

    def noting(self, folder):
        self.loaded = True
        return Counter.load(self, folder)

    def in_set_order(self, folder):
        (folder / "order").write_text(" ".join(set("abcdefgh")))
        Counter.save(self, folder)

    def trusting_set_order(self, folder):
        moved = (folder / "order").read_text().split() != [*set("abcdefgh")]
        return Counter.load(self, folder) - moved

    def with_lazy_layer(self, ctx):
        self.done, self.unused = 0, nn.LazyLinear(1)

    def from_first_draw(self):
        return Counter.step(self) + vars(self).setdefault("first", random.random())

    aliases = trainer(step=aliasing, load=noting, __init__=with_lazy_layer)
    set_order = trainer(save=in_set_order, load=trusting_set_order)
    replicated = sc.trainer(Replicated, steps=4)
    seeded_at_import = trainer(step=from_first_draw)
    unseeded = noisy(lambda: torch.rand(()))
    silent = trainer(step=lambda self: Counter.step(self) and None)
    no_load = trainer(load=None)
    no_step_returned = trainer(load=lambda self, folder: Counter.load(self, folder) and None)
    step_raises = trainer(step=lambda self: 1 / 0)
    one_step = trainer(steps=1)
    saves_elsewhere = trainer(
        save=lambda self, folder: Counter.save(self, folder.parent),
        load=lambda self, folder: Counter.load(self, folder.parent),
    )
    shell_writes_in_place = trainer(save=by_shell)
    daemon = trainer(save=with_daemon)
"""


@pytest.fixture(scope="module")
def run(module_driver):
    file = module_driver.write("unusual.py", UNUSUAL)
    return lambda name, world=1: module_driver.run(
        "run",
        f"{file}::{name}",
        "--world",
        world,
        "--cases",
        1,
        "--no-shrink",
        *(("--property", "resume") if world > 1 else ()),
    )


def test_the_regrouping_of_ddps_buckets_is_no_finding(run):
    assert run("replicated", world=3).code == 0


def test_aliases_and_lazy_modules_are_no_finding(run):
    assert run("aliases").code == 0


def test_a_resumed_rank_has_another_order_in_its_sets(run):
    assert run("set_order").finding("set_order")["code"] == "wrong_step"


def test_a_seed_that_is_set_at_import_holds(run):
    assert run("seeded_at_import").code == 0


def test_another_programs_writes_are_interrupted(run):
    assert run("shell_writes_in_place").finding("shell_writes_in_place")["property"] == "preemption"


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("unseeded", ["two straight runs differ", "at step 1, in step()", "torch.manual_seed"]),
        ("silent", ["nothing to compare"]),
        ("saves_elsewhere", ["changes no file in its folder"]),
    ],
)
def test_what_cannot_be_checked_is_no_pass(run, name, phrases):
    result = run(name)
    assert result.code == 3 and all(phrase in result.out for phrase in phrases), result


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("no_load", "has no method load"),
        ("no_step_returned", "its load returned None"),
        ("step_raises", "ZeroDivisionError"),
        ("one_step", "steps takes a whole number from 2"),
    ],
)
def test_bad_input_gets_one_message(run, name, cause):
    assert_refused(run(name), cause)


def test_no_process_outlives_a_kill(tmp_path):
    driver = Driver(tmp_path, sys.executable)
    file = driver.write("unusual.py", UNUSUAL)
    assert driver.run("run", f"{file}::daemon", "--world", 1, "--cases", 1).code == 0
    assert driver.processes() == [] and not list(driver.temporary.glob("shardcheck*"))


def test_a_suite_can_expect_a_trainers_failure(driver):
    (driver.folder / "suite.toml").write_text(f"""
        format = 1
        [[check]]
        name = "loops"
        subjects = [{json.dumps(f"{FAULTS}::off_by_one")}]
        properties = ["resume"]
        world = [1]
        cases = 1
        [[expected_failure]]
        subject = "off_by_one"
        property = "resume"
        code = "wrong_step"
        reason = "it counts from 0"
    """)
    result = driver.run("run", "suite.toml")
    assert result.code == 0 and len(result.report["expected"]) == 1, result
