"""Mappings, and subjects whose layouts are traced. test_fixtures.py has faulty converters."""

import pytest
from driving import FIXTURES, REPRO_LINES_MAX, assert_refused

MAPPINGS = """
    def layers(n):
        return nn.Sequential(nn.Linear(4, n), nn.LayerNorm(n), nn.Linear(n, 2))

    def converting(change, build=layers, **more):
        def load(model, state, ctx):
            model.load_state_dict({**state, **change(state)}, strict=False)

        into = lambda ctx, n: build(n).to(ctx.dtype)
        return sc.mapping(build, params={"n": sc.ints(2, 5)}, into=into, load=load, **more)

    def add_one(model, ctx):
        return {**model.state_dict(), "1.weight": model[1].weight + 1}

    def run(model, ctx, n, rows=3):
        return model(torch.linspace(-1, 1, 4 * rows).view(rows, 4))

    shifted = converting(lambda s: {"1.weight": s["1.weight"] - 1}, save=add_one)
    folded = converting(lambda s: {"2.weight": s["2.weight"] * s["1.weight"]})
    ignores_bias = converting(
        lambda s: s.pop("2.bias") is None or {}, drops=["2.bias"], keeps=["2.b*"]
    )

    def greatest(model, state, ctx):
        model["scale"].data.copy_(torch.stack(list(state.values())).max())

    def scales(names):
        return nn.ParameterDict({name: torch.ones(()) for name in names})

    greatest_scale = sc.mapping(
        lambda: scales(["k_scale", "v_scale"]), into=lambda ctx: scales(["scale"]), load=greatest
    )

    def through_a_file(model, state, ctx):
        if ctx.rank == 0:
            os.mkdir(ctx.dir / "step")
            torch.save(state, ctx.dir / "step/state.pt")
        dist.barrier()
        model.load_state_dict(torch.load(ctx.dir / "step/state.pt", mmap=True), assign=True)

    mapped_file = sc.mapping(lambda: layers(2), into=lambda ctx: layers(2), load=through_a_file)
    reset_on_a_rank = converting(lambda s: {"1.weight": s["1.weight"] ** (1 - dist.get_rank())})

    def squares(n):
        return nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False))

    def hidden_reversed(state):
        return {"0.weight": state["0.weight"].flip(0), "1.weight": state["1.weight"].flip(1)}

    unusual = converting(hidden_reversed, squares, outputs=run)
    unusual_and_blind = converting(hidden_reversed, squares)

    class Blocks(nn.Module):
        def __init__(self, n):
            super().__init__()
            self.register_buffer("weight", torch.zeros(2 * n, 4).to(torch.float8_e4m3fn))
            self.register_buffer("weight_scale", torch.ones(n, 2))

    def dense(n):
        return nn.Linear(4, 2 * n, bias=False)

    def quantizing(order):
        def load(model, state, ctx):
            blocks = state["weight"].float().view(-1, 2, 2, 2)
            scales = blocks.abs().amax((1, 3), keepdim=True) / 448
            model.weight.copy_((blocks / scales).view(-1, 4))
            model.weight_scale.copy_(order(scales[:, 0, :, 0]))

        return sc.mapping(dense, params={"n": 3}, into=lambda ctx, n: Blocks(n), load=load)

    def dequantizing(spread):
        def load(model, state, ctx):
            weight = state["weight"].float() * spread(state["weight_scale"])
            model.load_state_dict({"weight": weight})

        return sc.mapping(Blocks, params={"n": 3}, into=lambda ctx, n: dense(n), load=load)

    quantized, quantized_upside_down = quantizing(torch.clone), quantizing(torch.flipud)
    dequantized = dequantizing(lambda scales: scales.float().kron(torch.ones(2, 2)))
    dequantized_tiled = dequantizing(lambda scales: scales.repeat(2, 2))

    shuffled = converting(lambda s: {"0.weight": s["0.weight"][:, torch.randperm(4)]})
    noisy = converting(lambda s: {"0.bias": s["0.bias"] + int.from_bytes(os.urandom(2), "big")})
    misspelled = converting(lambda s: {}, drops=["3.*"])
    no_destination = sc.mapping(lambda: layers(2), load=lambda model, state, ctx: None)
    other_shape = converting(
        lambda s: {}, outputs=run, into_outputs=lambda model, ctx, n: run(model, ctx, n, 1)
    )
    constant_outputs = converting(lambda s: {}, outputs=lambda model, ctx, n: torch.ones(1))

    def declaring(part):
        def load(model, state, ctx):
            model.load_state_dict({"weight": state["weight"].chunk(2)[ctx.rank]})

        def declares(model, ctx):
            yield {"key": "weight", "source": "weight", **part(ctx.rank)}

        into = lambda ctx: dense(1).to(ctx.dtype)
        return sc.mapping(lambda: dense(2), into=into, load=load, declares=declares)

    declared_well = declaring(lambda r: {"offsets": (2 * r, 0)})
    declared_backwards = declaring(lambda r: {"offsets": (2 - 2 * r, 0), "by": "its plan"})
    declared_outside = declaring(lambda r: {"offsets": (0, 0), "shape": (3, 4)})
"""

SUBJECTS = """
    import torch.distributed.checkpoint as dcp

    def stack(n):
        return nn.ModuleDict({"layers": nn.ModuleList(nn.Linear(2, 4) for _ in range(n))})

    def subject(only, build=stack, **hooks):
        return sc.subject(build, params={"n": sc.ints(2, 5)}, properties=only.split(), **hooks)

    def own(n, ctx):
        return [i for i in range(n) if i * ctx.world // n == ctx.rank]

    def keep(choose, container=lambda kept: nn.ModuleDict({str(i): m for i, m in kept})):
        def shard(model, ctx):
            kept = [(i, model.layers[i]) for i in choose(len(model.layers), ctx)]
            model["layers"] = container(kept)
        return shard

    ALL = "load names save reshard optimizer leaks"
    stages = subject(ALL, shard=keep(own))
    layer_on_no_rank = subject("load", shard=keep(lambda n, ctx: own(n, ctx)[:1]))
    renumbered = subject("names", shard=keep(own, lambda kept: nn.ModuleList(m for _, m in kept)))
    recipes = subject(ALL, shard=sc.choice("pipeline", "pipeline_fsdp2", "expert", "expert_fsdp2"))

    def rows(state, ctx, rank=None):
        return {k: v.chunk(ctx.world)[ctx.rank if rank is None else rank] for k, v in state.items()}

    def cut(values):
        def shard(model, ctx):
            for key, part in rows(model.state_dict(), ctx).items():
                path, _, name = key.rpartition(".")
                setattr(model.get_submodule(path), name, nn.Parameter(values(part)))
        return shard

    def load_rows(rank=lambda ctx: None):
        return lambda model, state, ctx: model.load_state_dict(rows(state, ctx, rank(ctx)))

    def join(model, ctx):
        parts = [None] * ctx.world
        dist.all_gather_object(parts, model.state_dict())
        return {key: torch.cat([part[key] for part in parts]) for key in parts[0]}

    plain_shards = subject(ALL, shard=cut(torch.clone), load=load_rows(), save=join)
    empty_shards = subject(ALL, shard=cut(torch.empty_like), load=load_rows(), save=join)
    other_rank = subject("load", shard=cut(torch.clone), load=load_rows(lambda ctx: 1 - ctx.rank))
    first_rank = subject("load", shard=cut(torch.empty_like), load=load_rows(lambda ctx: 0))

    def zero_later_biases(model, ctx):
        for layer in model.layers:
            layer.weight = nn.Parameter(layer.weight.chunk(ctx.world, 1)[ctx.rank].clone())
            layer.bias.data *= ctx.rank == 0

    def load_columns(model, state, ctx):
        columns = {k: v.chunk(ctx.world, 1)[ctx.rank] for k, v in state.items() if v.dim() > 1}
        model.load_state_dict({**state, **columns})

    bias_on_every_rank = subject("load", shard=zero_later_biases, load=load_columns)

    def renaming(order, sizes):
        def named(model):
            layers = order(map(str, range(len(model.layers))))
            return {f"h.{i}": model.layers[int(n)].state_dict() for i, n in enumerate(layers)}

        return sc.subject(
            stack, params={"n": sizes}, properties=["reshard"],
            write=lambda model, path, ctx: dcp.save(named(model), checkpoint_id=path),
            read=lambda model, path, ctx: dcp.load(named(model), checkpoint_id=path),
        )

    other_keys, files_sorted_as_text = renaming(list, 2), renaming(sorted, 11)

    def only_biases(saved):
        def some(model):
            return {key: v for key, v in model.state_dict().items() if saved(key)}

        return subject(
            "reshard", writes=["*.bias"],
            write=lambda model, path, ctx: dcp.save(some(model), checkpoint_id=path),
            read=lambda model, path, ctx: dcp.load(some(model), checkpoint_id=path),
        )

    biases = only_biases(lambda key: key.endswith("bias"))
    one_bias = only_biases(lambda key: key.endswith("0.bias"))

    def load_anew(model, state, ctx):
        assert len(state) % (2 * ctx.world) == 0
        model = stack(len(state) // 2).to(state["layers.0.bias"].dtype)
        model.load_state_dict(state)
        return model

    replaced = subject(
        "load", shard="unsharded", load=load_anew, where=lambda world, n: n % world == 0
    )
"""


@pytest.fixture(scope="module")
def run(module_driver):
    file = module_driver.write("all.py", MAPPINGS + SUBJECTS)
    return lambda name: module_driver.run("run", f"{file}::{name}", "--world", 2, "--cases", 6)


@pytest.mark.parametrize(
    "name",
    [
        "shifted",
        "folded",
        "ignores_bias",
        "quantized",
        "dequantized",
        "greatest_scale",
        "mapped_file",
        "declared_well",
    ],
)
def test_an_unusual_load_is_conserved_and_not_called_correct(run, name):
    result = run(name)
    assert result.code == 0 and "conserved, which is less than correct" in result.out


def test_a_declared_part_is_held_to_the_map(run, module_driver):
    finding = run("declared_backwards").finding("declared_backwards")
    assert finding["code"] == "not_as_declared" and finding["ranks"] == [0]
    assert "holds weight[0, 0],\nbut its plan declares weight[2, 0]" in finding["message"]
    assert module_driver.repro(finding).returncode == 1
    file = module_driver.folder / "all.py"
    mended = file.with_name("mended.py")
    mended.write_text(file.read_text().replace("(2 - 2 * r, 0)", "(2 * r, 0)"))
    assert module_driver.repro(finding, mended).returncode == 0


def test_outputs_outrank_regularity(run):
    noted = run("unusual")
    assert noted.code == 0 and "is unusual (irregular_keys), but the outputs agree" in noted.out
    assert run("unusual_and_blind").finding("unusual_and_blind")["code"] == "irregular_keys"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("shuffled", "no fixed map"),
        ("noisy", "no fixed map"),
        ("misspelled", "'3.*' in drops matches no key"),
        ("declared_outside", "are no box in its shape, [2, 4]"),
        ("no_destination", "the destination has no tensors"),
        ("other_shape", "has shape [1, 2] on rank 0, but [3, 2] from the source"),
    ],
)
def test_bad_input_gets_one_message(run, name, cause):
    assert_refused(run(name), cause)


def test_outputs_that_ignore_the_weights_are_no_pass(run):
    assert run("constant_outputs").code == 3


@pytest.mark.parametrize(
    "name", ["stages", "recipes", "plain_shards", "empty_shards", "other_keys", "biases"]
)
def test_a_subject_with_a_layout_of_its_own_passes_and_counts_as_split(run, name):
    result = run(name)
    assert result.code == 0
    assert all(check["cases"]["split"] > 0 for check in result.report["checks"])


def test_where_sees_the_world_and_a_load_may_return_the_model(run):
    assert run("replaced").code == 0


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("quantized_upside_down", "wrong_scale"),
        ("dequantized_tiled", "wrong_scale"),
        ("layer_on_no_rank", "lost"),
        ("renumbered", "key_missing"),
        ("other_rank", "wrong_values"),
        ("first_rank", "lost"),
        ("bias_on_every_rank", "wrong_values"),
        ("reset_on_a_rank", "unwritten"),
        ("files_sorted_as_text", "irregular_order"),
        ("one_bias", "never_loaded"),
    ],
)
def test_a_fault_behind_a_traced_layout_is_found_and_reproduced(run, module_driver, name, code):
    finding = run(name).finding(name)
    assert finding["code"] == code
    assert module_driver.script(finding).count("\n") <= REPRO_LINES_MAX
    assert module_driver.repro(finding).returncode == 1


ENGINE = """
    from engine import Converter, engine_mapping
    from mapped_output_faults import UpBeforeGate

    it = engine_mapping(UpBeforeGate if os.path.exists("changed") else Converter)
"""


def test_map_prints_rules_and_draws_blocks(driver):
    options = ["--param", "layers=3", "--param", "kv=1", "--html", "map.html"]
    result = driver.run("map", driver.write("it.py", ENGINE), *options)
    assert result.code == 0
    rule = "rank r: blocks.{i}.w13.weight[4:8] = layers.{i}.up.weight[4r:4r+4] for i<3 (fused)"
    assert rule in result.out and rule in result.report["maps"][0]["rules"]
    assert "<title>rank 1: blocks.0.w13.weight</title>" in (driver.folder / "map.html").read_text()
    assert_refused(driver.run("map", "it.py", "--param", "kv=3"), "does not draw kv=3")
    assert driver.run("map", f"{FIXTURES}/mapping_faults.py::stage_skipped").code == 1


def test_a_changed_converter_shows_as_a_changed_rule_of_its_golden(driver):
    options = [driver.write("it.py", ENGINE), "--dir", "golden", "--world", 2]
    assert driver.run("golden", "record", *options, "--cases", 1).code == 0
    assert driver.run("golden", "check", *options).code == 0
    (driver.folder / "changed").touch()
    finding = driver.run("golden", "check", *options).finding("it")
    assert finding["code"] == "map_changed"
    assert "w13.weight[0:4] = layers." in finding["message"]
    assert driver.run("replay", finding["replay"]).code == 1
    assert driver.repro(finding).returncode == 1
    (driver.folder / "changed").unlink()
    assert driver.repro(finding).returncode == 0
