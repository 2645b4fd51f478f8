"""Cases side by side."""

from driving import FIXTURES

SHARING = """
    from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict

    def load(model, state, ctx):
        os.mkdir("busy")
        time.sleep(0.1)
        os.rmdir("busy")
        set_model_state_dict(model, state, options=StateDictOptions(full_state_dict=True))

    def meet(model, state, ctx):
        pathlib.Path(f"here-{os.getpid()}").touch()
        while len(list(pathlib.Path().glob("here-*"))) < 3:
            time.sleep(0.01)
        set_model_state_dict(model, state, options=StateDictOptions(full_state_dict=True))

    one_file = sc.subject(lambda: nn.Linear(2, 2), load=load)
    meets = sc.subject(lambda: nn.Linear(2, 2), load=meet)
"""


def test_a_seed_gives_the_same_cases_and_findings_for_any_number_of_jobs(driver):
    def outcome(jobs):
        target = f"{FIXTURES}/load_faults.py::floor_offset*"
        options = ("--property", "load", "--world", "1,2", "--cases", 16, "--jobs", jobs)
        report = driver.run("run", target, *options).report
        fields = ("subject", "code", "case", "drawn_case", "hits", "message")
        found = [[finding[field] for field in fields] for finding in report["findings"]]
        return [check["cases"] for check in report["checks"]], found

    alone = outcome(1)
    assert alone[1] and outcome(3) == alone


def test_three_cases_run_at_once(driver):
    file = driver.write("sharing.py", SHARING)
    options = ("--property", "load", "--world", 1, "--cases", 3, "--jobs", 3)
    assert driver.run("run", f"{file}::meets", *options).code == 0


def test_cases_that_disturb_each_other_are_no_finding(driver):
    file = driver.write("sharing.py", SHARING)
    options = ("--property", "load", "--world", 1, "--cases", 8, "--jobs", 3)
    assert driver.run("run", f"{file}::one_file", *options).code == 0
