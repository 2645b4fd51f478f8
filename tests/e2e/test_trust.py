"""A run passes only what it checked, and fails nothing that is right."""

import json

import pytest
from driving import REPRO_LINES_MAX
from planted import KNOWN_LIST, ZEROED_BIASES

SUBJECTS = """
    import copy, dataclasses
    import torch.distributed.checkpoint as dcp
    from shardcheck import routes
    from torch.ao.quantization import FakeQuantize
    from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
    from torch.distributed.checkpoint.state_dict import set_optimizer_state_dict
    from torch.distributed.tensor.placement_types import _StridedShard

    def linear(n=3):
        return nn.Linear(3, n)

    def subject(build=linear, only="load", **hooks):
        params = {"n": sc.ints(1, 4)}
        return sc.subject(build, **{"params": params, "properties": only.split(), **hooks})

    def load_full(model, state, ctx):
        set_model_state_dict(model, state, options=StateDictOptions(full_state_dict=True))

    def zero_afterwards(model, state, ctx):
        load_full(model, dict(state), ctx)
        for tensor in state.values():
            tensor.zero_()

    def fill_gaps(model, state, ctx):
        zeros = {k: torch.zeros(v.shape, dtype=v.dtype) for k, v in model.state_dict().items()}
        load_full(model, {**zeros, **state}, ctx)

    zeroes_callers_dict = subject(only="leaks", load=zero_afterwards)

    def spoiling(spoil):
        def load(model, state, ctx):
            given = list(state.values())
            load_full(model, state, ctx)
            list(map(spoil, given))

        return subject(only="leaks", load=load)

    zeroes_replaced_entries = spoiling(torch.Tensor.zero_)
    frees_replaced_entries = spoiling(lambda tensor: tensor.untyped_storage().resize_(0))

    # These three are right in the first cases, whose controls then stand for those of later ones.
    def replace_at_one_size(model, state, ctx):
        load_full(model, state, ctx)
        if model.out_features == 4:
            state.update({key: 2 * value for key, value in state.items()})

    class AddsAnEntry(nn.Linear):
        def load_state_dict(self, state_dict, **options):
            result = super().load_state_dict(state_dict, **options)
            state_dict.update({"seen": torch.ones(1)} if self.out_features == 4 else {})
            return result

    # PyTorch replaces only a parameter's entry.
    class ReplacesABuffer(nn.Linear):
        def __init__(self, n):
            super().__init__(3, n, bias=n != 4)
            if n == 4:
                del self.bias
                self.register_buffer("bias", torch.ones(n))

        def load_state_dict(self, state_dict, **options):
            result = super().load_state_dict(state_dict, **options)
            state_dict.update(bias=2 * state_dict["bias"]) if self._buffers else None
            return result

    RARELY = {"only": "leaks", "params": {"n": sc.ints(1, 9)}}
    hook_replaces_rarely = subject(load=replace_at_one_size, **RARELY)
    buffer_replaced_rarely = subject(ReplacesABuffer, load=load_full, **RARELY)
    model_adds_rarely = subject(lambda n: AddsAnEntry(3, n), load=load_full, **RARELY)

    def load_optimizer(model, optimizer, state, ctx):
        options = StateDictOptions(full_state_dict=True)
        set_optimizer_state_dict(model, optimizer, copy.deepcopy(state), options=options)

    def load_and_clear(model, optimizer, state, ctx):
        load_optimizer(model, optimizer, state, ctx)
        state["state"].clear()

    clears_optimizer_dict = subject(only="leaks", load=load_full, load_optimizer=load_and_clear)
    only_loads_optimizer = subject(only="names", load_optimizer=load_optimizer)
    fills_missing_keys = subject(only="refusal", load=fill_gaps, strict=True)
    only_the_call = subject(only="load refusal leaks", load=load_full, strict=True)
    one_call_onto_meta = subject(
        only="resize", load=load_full, init="meta",
        dtype=sc.changing(sc.choice("float32", "bfloat16")),
    )

    def twice(n):
        return nn.Sequential(*[nn.Linear(n, n)] * 2)

    always_cut_short = subject(twice, shard="ddp", load=routes.load_broadcast)
    lists_too_much = subject(only="load output resize quantized")

    cache = {}

    def load_cached(model, state, ctx):
        # Each model's first checkpoint is taken for that of the last model of its size.
        if not hasattr(model, "seen"):
            state = cache.setdefault(model.weight.shape, state)
        model.seen = load_by_copy(model, state, ctx)

    stale = subject(load=load_cached, dtype="float32")

    def file_name(key):
        return key.upper() if key == "bias" else key

    def write_renamed(model, path, ctx):
        dcp.save({file_name(k): v for k, v in model.state_dict().items()}, checkpoint_id=path)

    def read_renamed(model, path, ctx):
        dcp.load({file_name(k): v for k, v in model.state_dict().items()}, checkpoint_id=path)

    partly_renamed = subject(only="reshard", write=write_renamed, read=read_renamed)

    def save_sorted(model, ctx):
        parts = [None] * ctx.world
        dist.all_gather_object(parts, local(model.weight))
        return {"weight": torch.cat([parts[rank] for rank in sorted(range(ctx.world), key=str)])}

    def shard_over_few(model, ctx):
        assert ctx.world <= 8, "there are only 8 heads"
        return sc.recipes.fsdp2(model, ctx)

    import shardcheck.recipes
    ROWS = {"n": sc.ints(1, 12)}
    sorts_names = subject(lambda n: table(n, 2), "save", params=ROWS, save=save_sorted)
    few_heads = subject(only="save", shard=shard_over_few, save=gather)

    class Versioned(nn.Linear):
        _version = 2

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            if metadata.get("version", 1) < 2:
                state[prefix + "bias"] = -state[prefix + "bias"]
            super()._load_from_state_dict(state, prefix, metadata, *rest)

    @dataclasses.dataclass
    class Recipe:
        margin: int = 0

    class WithRecipe(nn.Linear):
        def get_extra_state(self):
            return {"recipe": Recipe()}

        def set_extra_state(self, state):
            pass

    def pack(model, ctx):
        placements = [_StridedShard(0, split_factor=2)]
        model.weight = nn.Parameter(distribute_tensor(model.weight.data, ctx.mesh, placements))

    def load_all_but_bias(model, state, ctx):
        local(model.weight).copy_(own_rows(state["weight"].detach(), ctx.rank, ctx.world))

    def with_empty(n):
        return nn.ParameterList([torch.ones(n), torch.ones(0)])

    encoder = subject(
        lambda n: nn.TransformerEncoderLayer(2 * n, 2, 5, batch_first=True), "output",
        outputs=lambda m, ctx, n: m(torch.ones(2, 4, 2 * n, dtype=m.linear1.weight.dtype)),
    )
    fake_quantize = subject(lambda n: nn.Sequential(linear(n), FakeQuantize()), "reshard")
    versioned = subject(lambda n: Versioned(3, n), "load save reshard")
    packed = subject(lambda n: nn.Linear(1, 4 * n, bias=False), "load save reshard", shard=pack)
    fp8 = subject(only="load save", dtype="float8_e4m3fn")
    with_recipe = subject(lambda n: WithRecipe(3, n), "load save")
    ignores_bias = subject(load=load_all_but_bias, ignore=["b*"])
    empty_parameter = subject(with_empty, "load save", shard=sc.choice("fsdp1", "fsdp2"))

    def write_pieces(model, path, ctx):
        path.mkdir(exist_ok=True)
        pieces = {key: local(value) for key, value in model.state_dict().items()}
        torch.save(pieces, path / f"rank{ctx.rank}.pt")
        dist.barrier()

    def read_pieces(model, path, ctx):
        for key, piece in torch.load(path / f"rank{ctx.rank}.pt").items():
            local(model.state_dict()[key]).copy_(piece)

    def load_guarded(model, state, ctx):
        assert all(value.float().norm().isfinite() for value in state.values()), "overflow"
        assert model.weight.is_meta
        model.to_empty(device=ctx.device)
        load_by_copy(model, state, ctx)
        for buffer in model.buffers():
            buffer.normal_()

    def with_noise(n):
        model = linear(n)
        model.register_buffer("noise", torch.randn(2), persistent=False)
        return model

    def save_on_few(model, ctx):
        assert ctx.world <= 8, "one node only"
        return gather(model, ctx)

    def save_all_but_bias(model, ctx):
        return {"weight": model.weight.full_tensor()}

    pieces = subject(only="reshard", write=write_pieces, read=read_pieces, reshards=False)
    guarded = subject(with_noise, load=load_guarded, init="meta")
    few_savers = subject(only="save", save=save_on_few)
    saves_no_bias = subject(
        only="reshard", load=load_all_but_bias, save=save_all_but_bias, ignore=["b*"]
    )

    def load_through_half(model, state, ctx):
        load_by_copy(model, {**state, "weight": state["weight"].half()}, ctx)

    narrows = subject(
        load=load_through_half, dtype="bfloat16", tolerances=[sc.tolerance("bias", atol=0.01)]
    )
"""


@pytest.fixture(scope="module")
def run(module_driver):
    file = module_driver.write("subjects.py", SUBJECTS)
    return lambda name, *options: module_driver.run("run", f"{file}::{name}", *options)


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("zeroes_callers_dict", "argument_changed"),
        ("zeroes_replaced_entries", "argument_changed"),
        ("frees_replaced_entries", "argument_changed"),
        ("clears_optimizer_dict", "argument_changed"),
        ("fills_missing_keys", "accepted"),
    ],
)
def test_a_users_fault_is_not_taken_for_the_listed_one_that_it_resembles(run, name, code):
    result = run(name, "--world", 1, "--cases", 15)
    assert result.code == 1
    finding = result.finding(name)
    assert finding["code"] == code and finding["fault"] != "pytorch"


@pytest.mark.parametrize(
    "name", ["hook_replaces_rarely", "model_adds_rarely", "buffer_replaced_rarely"]
)
def test_an_earlier_cases_control_does_not_excuse_a_users_fault(run, name):
    result = run(name, "--world", 1, "--cases", 19, "--seed", 1, "--no-shrink")
    assert result.report["known"][0]["hits"] > 1
    finding = result.finding(name)
    assert finding["code"] == "argument_changed" and finding["fault"] != "pytorch"


def test_the_script_for_a_spoiled_entry_looks_at_the_tensor_that_was_given(run, module_driver):
    name = "zeroes_replaced_entries"
    finding = run(name, "--world", 2, "--cases", 1, "--no-shrink").finding(name)
    assert finding["message"].count(", after load") > 0
    assert module_driver.repro(finding).returncode == 1
    fixed = module_driver.write("fixed.py", f"from subjects import only_the_call as {name}")
    assert module_driver.repro(finding, fixed).returncode == 0


def test_a_hook_that_did_not_run_takes_no_blame_for_a_listed_bug(run):
    result = run("only_loads_optimizer", "--world", 1, "--cases", 19)
    assert result.code == 0 and result.report["known"], result


def test_a_hook_that_is_only_the_call_has_only_pytorchs_faults(run):
    listed = run("only_the_call", "--world", 2, "--cases", 15)
    assert listed.code == 0 and listed.report["known"]
    unlisted = run("one_call_onto_meta", "--world", 1, "--cases", 3)
    assert {one["fault"] for one in unlisted.report["findings"]} <= {"pytorch"}


def test_a_fixed_bug_that_returns_is_a_finding(driver):
    driver.plant(ZEROED_BIASES)
    (driver.folder / "known.toml").write_text(KNOWN_LIST + 'fixed_in = "2.0"')
    file = driver.write("plain.py", 'it = sc.subject(lambda: nn.Linear(2, 2), load="full")')
    options = ["--property", "load", "--world", 1, "--cases", 1, "--known", "known.toml"]
    result = driver.run("run", file, *options)
    assert result.code == 1
    assert "zeroed-biases has returned" in result.finding("it")["message"]


@pytest.mark.parametrize(
    ("narrowing", "regression"),
    [
        ('keys = ["b*"]', 'state["weight"] = state["weight"] * 0'),
        ("params = { n = 1 }", 'state["weight"] = state["weight"] * 0'),
        ('kind = "values"', 'model.bias.requires_grad_(len(state["bias"]) > 1)'),
    ],
)
def test_a_failure_outside_an_expected_one_fails_the_gate(driver, narrowing, regression):
    source = f"""
        def load(model, state, ctx):
            if len(state["bias"]) == 1:
                state["bias"] = state["bias"].abs() + 1
            if os.path.exists("regressed"):
                {regression}
            load_by_copy(model, state, ctx)

        it = sc.subject(lambda n: nn.Linear(3, n), params=dict(n=sc.ints(1, 3)), load=load)
    """
    (driver.folder / "suite.toml").write_text(f"""
        format = 1
        world = [1]
        cases = 10
        properties = ["load"]
        [[check]]
        subjects = ["{driver.write("lin.py", source)}"]
        [[expected_failure]]
        subject = "it"
        property = "load"
        reason = "a lone bias is wrong"
        {narrowing}
    """)
    assert driver.run("run", "suite.toml").code == 0
    (driver.folder / "regressed").touch()
    assert driver.run("run", "suite.toml").code == 1


def test_cases_that_a_known_bug_cuts_short_are_not_compared(run):
    result = run("always_cut_short", "--world", 1, "--cases", 5)
    assert (result.code, result.report["cases"]["compared"]) == (3, 0)


def test_a_property_that_was_named_and_compared_nothing_is_a_gap(run):
    listed = run("lists_too_much", "--world", 1, "--cases", 1)
    assert listed.code == 3
    for name in ("output", "resize", "quantized"):
        assert f"{name} of lists_too_much was asked for" in listed.out
    assert run("versioned", "--world", 1, "--cases", 1, "--property", "load,output").code == 3


def test_keys_that_were_not_found_in_the_files_are_named(run):
    result = run("partly_renamed", "--world", 2, "--cases", 2)
    assert any("do not have 'bias'" in note for note in result.report["checks"][0]["notes"])


def test_a_failure_that_needs_an_earlier_case_is_replayed_after_it(run, module_driver):
    finding = run("stale", "--world", 2, "--cases", 10).finding("stale")
    (earlier,) = finding["case"]["after"]
    assert earlier["params"] == finding["case"]["params"] == {"n": 1}
    assert json.loads((module_driver.folder / finding["replay"]).read_text())["format"] == 3
    assert module_driver.run("replay", finding["replay"]).code == 1
    assert module_driver.script(finding).count("\n") <= REPRO_LINES_MAX
    assert module_driver.repro(finding).returncode == 1
    fixed = module_driver.write("fixed.py", "from subjects import only_the_call as stale")
    assert module_driver.repro(finding, fixed).returncode == 0


def test_an_own_save_gets_ranks_whose_names_do_not_sort_as_numbers(run):
    assert run("sorts_names", "--cases", 3).finding("sorts_names")["case"]["world"] == 12
    noted = run("few_heads", "--cases", 3)
    assert (noted.code, noted.report["cases"]["compared"]) == (0, 3)
    assert "there are only 8 heads" in noted.out
    assert run("few_savers", "--cases", 3).code == 0


def test_a_tolerance_for_one_key_leaves_the_others_their_wide_values(run):
    assert run("narrows", "--world", 1, "--cases", 10).finding("narrows")["keys"] == ["weight"]


@pytest.mark.parametrize(
    "name",
    [
        "encoder",
        "fake_quantize",
        "versioned",
        "packed",
        "fp8",
        "with_recipe",
        "ignores_bias",
        "empty_parameter",
        "pieces",
        "guarded",
        "saves_no_bias",
    ],
)
def test_an_unusual_but_correct_model_passes(run, name):
    assert run(name, "--world", 2, "--cases", 12).code == 0


@pytest.mark.parametrize(
    "threads",
    [
        "from concurrent.futures import ThreadPoolExecutor; work = ThreadPoolExecutor(1).submit",
        "torch.set_num_threads(2); work = lambda f: torch.ones(512, 512).sin()",
    ],
    ids=["pool", "openmp"],
)
def test_a_file_may_start_threads_as_it_is_imported(driver, threads):
    source = f"""
        {threads}
        def build():
            getattr(work(int), "result", int)()
            return nn.Linear(2, 2)
        build()
        it = sc.subject(build)
    """
    options = ["--property", "load", "--world", 2, "--cases", 2]
    assert driver.run("run", driver.write("threads.py", source), *options).code == 0
