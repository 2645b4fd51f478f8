"""Correct models pass beside PyTorch's bugs, and those bugs hide nobody else's."""

from driving import FIXTURES, ROOT

STACKS = ROOT / "suites/wrapper_stacks.py"


def test_awkward_but_correct_models_pass(driver):
    result = driver.run("run", FIXTURES / "correct_models.py", "--cases", 5, "--world", "1,2")
    assert result.code == 0, result
    short = [check for check in result.report["checks"] if check["cases"]["compared"] != 5]
    # Every tensor of that model is tied, so none can be damaged alone.
    assert [(check["subject"], check["property"]) for check in short] == [("tied", "refusal")]


def test_a_listed_bug_fails_a_run_only_without_the_list(driver):
    options = ["--property", "load", "--world", "1", "--cases", 60]
    unlisted = driver.run("run", STACKS, *options, "--known", "none")
    assert unlisted.code == 1, unlisted
    assert {finding["fault"] for finding in unlisted.report["findings"]} == {"pytorch"}
    listed = driver.run("run", STACKS, *options)
    assert listed.code == 0, listed
    assert "fsdp1-over-checkpoint" in {bug["id"] for bug in listed.report["known"]}


def test_a_known_bug_does_not_mask_a_like_one_of_the_user(driver):
    file = driver.write(
        "masked.py",
        """
        from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
        from shardcheck import recipes

        def layers():
            return nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))

        def shard(model, ctx):
            model[0] = recipes.checkpoint(model[0], ctx)
            return recipes.fsdp1(model, ctx)

        def loader(doubled):
            def load(model, state, ctx):
                state = {key: value * (2 if key == doubled else 1) for key, value in state.items()}
                options = StateDictOptions(full_state_dict=True, strict=False)
                set_model_state_dict(model, state, options=options)
            return load

        correct = sc.subject(layers, shard=shard, load=loader(None))
        careless = sc.subject(layers, shard=shard, load=loader("1.bias"))
        """,
    )
    result = driver.run("run", file, "--property", "load", "--world", "2", "--cases", 2)
    assert result.findings("correct") == [], result
    assert [bug["id"] for bug in result.findings("correct", "known")] == ["fsdp1-over-checkpoint"]
    assert "1.bias" in result.finding("careless")["keys"], result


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
