"""Correct models pass beside PyTorch's bugs, and those bugs hide nobody else's."""

from driving import FIXTURES, ROOT
from planted import KNOWN_LIST, ZEROED_BIASES

STACKS = ROOT / "suites/wrapper_stacks.py"
LIKE = """
    from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict

    def layers():
        return nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))

    def loader(zeroed):
        def load(model, state, ctx):
            state = {key: value * (key != zeroed) for key, value in state.items()}
            set_model_state_dict(model, state, options=StateDictOptions(full_state_dict=True))
        return load

    correct = sc.subject(layers, load=loader(None))
    careless = sc.subject(layers, load=loader("1.weight"))
"""


def test_awkward_but_correct_models_pass(driver):
    result = driver.run("run", FIXTURES / "correct_models.py", "--cases", 5, "--world", "1,2")
    assert result.code == 0, result
    short = [check for check in result.report["checks"] if check["cases"]["compared"] != 5]
    # Every tensor of that model is tied, so none can be damaged alone.
    assert [(check["subject"], check["property"]) for check in short] == [("tied", "refusal")]


def test_every_built_in_recipe_passes_with_the_built_in_list(driver):
    result = driver.run("run", STACKS, "--property", "load", "--world", "1", "--cases", 60)
    assert (result.code, result.report["cases"]["compared"]) == (0, 60), result


def test_a_listed_bug_is_muted_and_hides_no_like_one_of_the_user(driver):
    driver.plant(ZEROED_BIASES)
    (driver.folder / "known.toml").write_text(KNOWN_LIST)
    run = ["run", driver.write("like.py", LIKE), "--property", "load", "--world", 2, "--cases", 2]

    unlisted = driver.run(*run, "--known", "none")
    finding = unlisted.finding("correct")
    assert (finding["fault"], finding["keys"]) == ("pytorch", ["0.bias", "1.bias"]), unlisted

    listed = driver.run(*run, "--known", "known.toml")
    assert listed.findings("correct") == [], listed
    assert [bug["id"] for bug in listed.findings("correct", "known")] == ["zeroed-biases"]
    assert "1.weight" in listed.finding("careless")["keys"], listed
    assert listed.finding("careless")["fault"] != "pytorch"

    run[1] += "::correct"
    assert driver.run(*run, "--known", "known.toml").code == 0


def test_unusual_but_correct_hooks_pass(driver):
    file = driver.write(
        "unusual.py",
        """
        from torch.distributed.checkpoint import state_dict as api

        def load_through_a_file(model, state, ctx):
            (ctx.dir / "checkpoint").mkdir(exist_ok=True)
            load_by_copy(model, state, ctx)

        def state_on_rank_zero(model, optimizer, ctx):
            options = api.StateDictOptions(full_state_dict=True)
            saved = api.get_optimizer_state_dict(model, optimizer, options=options)
            return saved if ctx.rank == 0 else {**saved, "state": {}}

        def linear(dtype=None):
            return nn.Linear(3, 4, dtype=dtype)

        own_file = sc.subject(linear, load=load_through_a_file, properties=["reshard"])
        gathered = sc.subject(linear, save_optimizer=state_on_rank_zero, properties=["optimizer"])
        complex_weight = sc.subject(
            lambda: linear(torch.complex64), dtype=None, shard="ddp", properties=["optimizer"]
        )
        """,
    )
    result = driver.run("run", file, "--world", "2", "--cases", 4)
    assert (result.code, result.report["cases"]["compared"]) == (0, 12), result
