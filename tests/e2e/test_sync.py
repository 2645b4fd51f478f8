"""Weight syncs. test_fixtures.py has faulty syncs to a tensor-parallel engine."""

import pytest
from driving import assert_refused

SYNCS = """
    from torch.distributed.fsdp import fully_shard

    def plain():
        model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2))
        model[1].bias.requires_grad_(False)
        model.register_buffer("balance", torch.zeros(2))
        return model

    def load(engine, state, ctx):
        engine.load_state_dict(state, strict=False)

    def trained(trainer):
        return {k: p.full_tensor() for k, p in trainer.named_parameters() if p.requires_grad}

    def syncing(gather=trained, trainer=lambda ctx: fully_shard(plain(), mesh=ctx.mesh), **more):
        more.setdefault("sync", lambda trainer, engine, ctx: load(engine, gather(trainer), ctx))
        more.setdefault("into", lambda ctx: plain())
        return sc.mapping(plain, dtype="float32", load=load, trainer=trainer, **more)

    def rounded(trainer):
        return {key: value.bfloat16() for key, value in trained(trainer).items()}

    def replace(trainer, state, ctx):
        trainer.update(state)

    def broadcast(trainer, engine, ctx):
        dist.broadcast_object_list(sent := [trainer], 0)
        load(engine, sent[0], ctx)

    def once(trainer):
        assert not vars(trainer).get("sent"), "the group is closed"
        trainer.sent = True
        return trained(trainer)

    only_trained = syncing()
    close = syncing(rounded, tolerances=[sc.tolerance(rtol=0.01)])
    own_update = syncing(dict, lambda ctx: {}, update=replace)
    apart = syncing(
        trainer=lambda ctx: None if ctx.rank else {},
        update=lambda trainer, state, ctx: ctx.rank or trainer.update(state),
        into=lambda ctx: plain() if ctx.rank else nn.Module(),
        sync=broadcast,
    )
    buffer_forgotten = syncing(trained=["*.weight", "balance"])
    through_half = syncing(rounded)
    second_raises = syncing(once)
    no_update = syncing(dict, lambda ctx: {})
    other_keys = syncing(trainer=lambda ctx: nn.Linear(3, 4))
    misspelled = syncing(trained=["*.weight", "balanse"])
"""


@pytest.fixture(scope="module")
def run(module_driver):
    file = module_driver.write("syncs.py", SYNCS)
    options = ("--property", "sync", "--world", 2, "--cases", 1)
    return lambda name: module_driver.run("run", f"{file}::{name}", *options)


def test_what_is_not_trained_need_not_be_sent_and_is_named(run):
    result = run("only_trained")
    assert result.code == 0 and "'balance'" in result.out and "did not change" in result.out


@pytest.mark.parametrize("name", ["close", "own_update", "apart"])
def test_an_unusual_sync_passes(run, name):
    assert run(name).code == 0


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("buffer_forgotten", "stale_after_sync"),
        ("through_half", "wrong_after_sync"),
        ("second_raises", "raised"),
    ],
)
def test_a_faulty_sync_is_found_and_reproduced(run, module_driver, name, code):
    finding = run(name).finding(name)
    assert (finding["code"], finding["step"]) == (code, "sync")
    assert module_driver.repro(finding).returncode == 1


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("no_update", "give update="),
        ("other_keys", "which the checkpoint lacks"),
        ("misspelled", "'balanse' in trained matches no key"),
    ],
)
def test_bad_input_gets_one_message(run, name, cause):
    assert_refused(run(name), cause)
