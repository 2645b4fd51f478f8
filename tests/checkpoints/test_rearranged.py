"""`diff --rearranged` on right and faulty conversions of a generated model."""

import shlex
from xml.etree import ElementTree

import conversions as c
import numpy as np
import pytest
from checking import shardcheck


@pytest.fixture
def diff(tmp_path):
    def run(expected, actual, *options, flag="--rearranged"):
        paths = (
            c.save(tmp_path / "e.safetensors", expected),
            c.save(tmp_path / "a.safetensors", actual),
        )
        return shardcheck("diff", *paths, *filter(None, [flag]), *options)

    return run


def bfloat16(state):
    return {key: c.to_bfloat16(a) for key, a in state.items()}


def with_repeats(state):
    """Dead and repeated rows, in other places in each layer."""
    random = np.random.default_rng(1)
    for array in (a for a in state.values() if a.ndim == 2):
        dead, first, *copies = random.choice(len(array), 4, replace=False)
        array[dead], array[copies] = 0, array[first]
    return state


def untrained(state):
    for key, array in state.items():
        if array.ndim == 1:
            array[:] = key.endswith("weight")
    return state


def agrees(outcome):
    assert (outcome.code, outcome.report["findings"]) == (0, []), outcome.stdout
    return outcome.report["rules"]


def codes(outcome):
    assert outcome.code == 1, outcome.stdout
    return {finding["code"] for finding in outcome.report["findings"]}


@pytest.mark.parametrize("convert", c.REVERSIBLE, ids=range(len(c.REVERSIBLE)))
@pytest.mark.parametrize("prepare", [dict, with_repeats, untrained])
def test_right_conversions_agree_both_ways(diff, convert, prepare):
    state = bfloat16(prepare(c.model(layers=3)))
    agrees(diff(state, convert(state)))
    agrees(diff(convert(state), state))


@pytest.mark.parametrize("convert", c.REVERSIBLE, ids=range(len(c.REVERSIBLE)))
def test_any_one_changed_element_is_found(diff, convert):
    state = bfloat16(c.model(layers=3))
    random = np.random.default_rng(2)
    for key in random.choice(sorted(convert(state)), 4):
        actual = convert(state)
        actual[key] = actual[key].copy()
        actual[key].flat[random.integers(actual[key].size)] ^= 1
        outcome = diff(state, actual)
        assert codes(outcome) <= {"wrong_values", "lost", "foreign"}, outcome.stdout
        assert key in {key for one in outcome.report["findings"] for key in one["keys"]}


def test_the_rules_fold_layers_experts_and_heads(diff):
    state = c.model()
    rules = agrees(diff(state, c.permuted(state)))
    assert len(rules) == 18
    assert (
        "blocks.{i}.q.weight[8a+2b+c] = layers.{i}.q.weight[8a+b+4c] for i<12, a<6, b<4, c<2"
        " (interleaved by heads)"
    ) in rules
    assert (
        "blocks.{i}.experts[j] = layers.{i}.experts.{j}.weight for i<12, j<11 (stacked)"
        in agrees(diff(state, c.stacked(state)))
    )


@pytest.mark.parametrize("prepare", [dict, with_repeats])
def test_one_layer_permuted_by_the_wrong_head_count_is_named(diff, prepare):
    state = bfloat16(prepare(c.model()))
    actual = c.permuted(state)
    for part in "weight", "bias":
        actual[f"blocks.7.k.{part}"] = c.rotary(state[f"layers.7.k.{part}"], 4)
    outcome = diff(state, actual)
    assert codes(outcome) == {"irregular_keys"}
    keys = {key for finding in outcome.report["findings"] for key in finding["keys"]}
    assert "blocks.7.k.weight" in keys
    assert {key.split(".")[1] for key in keys} == {"7"}


def swap(state, one, other):
    for key in [key for key in state if key.startswith(one)]:
        partner = other + key[len(one) :]
        state[key], state[partner] = state[partner], state[key]


def change(key, function):
    return lambda state: state.update({key: function(state[key])})


FAULTS = {
    "swapped layers": (c.fused, lambda s: swap(s, "blocks.3.", "blocks.4."), {"irregular_order"}),
    "swapped experts": (
        c.stacked,
        change("blocks.5.experts", lambda a: a[[1, 0, *range(2, c.EXPERTS)]]),
        {"irregular_order"},
    ),
    "gate for up": (
        c.renamed,
        lambda s: swap(s, "blocks.2.gate", "blocks.2.up"),
        {"irregular_keys"},
    ),
    "v before k": (
        c.fused,
        change("blocks.2.qkv.weight", lambda a: a[np.r_[:48, 64:80, 48:64]]),
        {"irregular_keys"},
    ),
    "square transposed": (c.renamed, change("blocks.0.o.weight", np.transpose), {"irregular_keys"}),
    "not transposed": (
        c.transposed,
        change("blocks.9.up.weight", np.transpose),
        {"irregular_keys"},
    ),
    "reshaped": (
        c.renamed,
        change("blocks.9.up.weight", lambda a: a.reshape(48, 40)),
        {"irregular_keys"},
    ),
    "shuffled norm": (c.renamed, change("blocks.1.ln1.weight", np.sort), {"irregular_keys"}),
    "dropped row": (c.padded, change("model.embed.weight", lambda a: np.delete(a, 9, 0)), {"lost"}),
    "dropped last row": (c.renamed, change("model.head.weight", lambda a: a[:-1]), {"lost"}),
    "dropped column": (c.fused, change("blocks.6.qkv.weight", lambda a: a[:, 1:]), {"lost"}),
    "dropped tensor": (c.fused, lambda s: s.pop("blocks.11.ln2.weight"), {"lost"}),
    "zeroed tensor": (c.fused, change("blocks.1.o.bias", np.zeros_like), {"lost", "foreign"}),
    "extra row": (
        c.renamed,
        change("model.head.weight", lambda a: np.r_[a, a[:1] + 1]),
        {"foreign"},
    ),
    "row twice": (
        c.renamed,
        change("model.head.weight", lambda a: np.r_[a, a[:1]]),
        {"unequal_copies"},
    ),
    "head tied": (
        c.renamed,
        lambda s: s.update({"model.head.weight": s["model.embed.weight"]}),
        {"lost"},
    ),
    "expert overwritten": (
        c.stacked,
        change("blocks.5.experts", lambda a: a[[0, 0, *range(2, c.EXPERTS)]]),
        {"lost", "unequal_copies"},
    ),
    "expert twice": (
        c.renamed,
        lambda s: s.update({"blocks.5.experts.11.weight": s["blocks.5.experts.10.weight"]}),
        {"unequal_copies"},
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_faults_are_found(diff, name):
    convert, damage, expected = FAULTS[name]
    state = bfloat16(c.model())
    actual = convert(state)
    damage(actual)
    outcome = diff(state, actual)
    assert codes(outcome) == expected, outcome.stdout


def test_experts_sorted_as_text_are_out_of_order(diff):
    state = c.model()
    actual = c.stacked(state)
    order = sorted(range(c.EXPERTS), key=str)
    actual.update({key: a[order] for key, a in actual.items() if key.endswith("experts")})
    assert codes(diff(state, actual)) == {"irregular_order"}


def test_biases_must_be_permuted_with_their_weights(diff):
    state = bfloat16(c.model(layers=2))
    actual = c.permuted(state)
    actual.update({f"blocks.{i}.q.bias": state[f"layers.{i}.q.bias"] for i in range(2)})
    assert codes(diff(state, actual)) == {"bias_apart"}


def test_a_changed_value_has_a_witness(diff):
    state = c.model(layers=2)
    state["layers.1.k.weight"][4, 5] = 0.25
    actual = c.permuted(state)
    actual["blocks.1.k.weight"][1, 5] = 0.5
    assert diff(state, actual).only_finding()["message"] == (
        "1 value changed: blocks.1.k.weight[1, 5] is 0.5, but layers.1.k.weight[4, 5] is 0.25 in"
        " EXPECTED"
    )


@pytest.mark.parametrize(
    "cast", [c.to_bfloat16, lambda a: a.astype(np.float16), lambda a: a.astype(np.float64)]
)
def test_a_cast_is_followed_exactly(diff, cast):
    state = c.model(layers=2)
    state["embed.weight"] *= 10.0 ** np.linspace(-9, 4, c.WIDTH, dtype=np.float32)
    actual = {key: a if "ln" in key else cast(a) for key, a in c.interleaved(state).items()}
    outcome = diff(state, actual)
    agrees(outcome)
    assert "cast from float32" in outcome.stdout
    actual["model.head.weight"].view(np.uint8)[3, 0] ^= 1
    assert codes(diff(state, actual)) == {"wrong_values"}


def test_a_cast_may_make_tensors_constant(diff):
    state = c.model(layers=2)
    state.update({key: 1 + a / 10**5 for key, a in state.items() if "ln" in key})
    agrees(diff(state, bfloat16(c.fused(state))))


def test_a_tied_head_may_be_stored_once_or_twice(diff):
    tied = c.model(layers=2)
    tied["head.weight"] = tied["embed.weight"]
    once = {key: a for key, a in tied.items() if key != "head.weight"}
    agrees(diff(once, c.padded(tied)))
    agrees(diff(tied, c.padded(tied)))
    outcome = diff(tied, c.fused(once))
    agrees(outcome)
    assert "'head.weight' equals 'embed.weight'" in outcome.stdout


def test_copied_heads_and_a_repeated_last_row_are_no_faults(diff):
    state = bfloat16(with_repeats(c.model(layers=3)))
    actual = c.replicated(state)
    actual["model.embed.weight"] = np.pad(state["embed.weight"], [(0, 10), (0, 0)], "edge")
    agrees(diff(state, actual))


@pytest.mark.parametrize("convert", [c.renamed, c.stacked, c.stacked_and_transposed], ids=range(3))
def test_equal_experts_are_each_needed(diff, convert):
    state = c.model(layers=3)
    for key in (key for key in state if "experts" in key):
        state[key] = state[".".join([*key.split(".")[:3], "0.weight"])]
    actual = convert(state)
    agrees(diff(state, actual))
    if actual.pop("blocks.1.experts.10.weight", None) is None:
        actual["blocks.1.experts"] = actual["blocks.1.experts"][:-1]
    assert codes(diff(state, actual)) == {"lost"}


def test_constants_are_counted(diff):
    state = untrained(c.model())
    outcome = diff(state, c.fused(state))
    agrees(outcome)
    assert "constants were counted and not placed" in outcome.stdout
    actual = c.padded(state)
    del actual["blocks.4.ln2.weight"]
    assert diff(state, actual).only_finding()["keys"] == ["layers.4.ln2.weight"]
    actual = c.fused(state)
    swap(actual, "blocks.4.ln1.weight", "blocks.4.o.bias")
    assert codes(diff(state, actual)) == {"irregular_keys"}


def test_rows_of_few_values_are_told_apart(diff):
    state = {
        k: np.sign(a.round()).astype(np.int8) for k, a in c.model(layers=3).items() if a.ndim == 2
    }
    actual = {f"new.{key}": c.rotary(a, 1) for key, a in state.items()}
    agrees(diff(state, actual))


def test_any_order_of_rows_and_columns_is_placed_and_said(diff):
    random = np.random.default_rng(3)
    matrix = c.to_bfloat16(random.standard_normal((700, 300), np.float32))
    shuffled = matrix[random.permutation(700)][:, random.permutation(300)]
    (rule,) = agrees(diff({"a": matrix}, {"b": shuffled.T}))
    assert rule.startswith("b = rows and columns of a, in an order that no short rule gives")


def test_what_cannot_be_placed_is_no_pass(diff):
    random = np.random.default_rng(4)
    matrix = c.to_bfloat16(random.standard_normal((64, 64), np.float32))
    outcome = diff({"a": matrix}, {"b": random.permutation(matrix.ravel()).reshape(64, 64)})
    assert (outcome.code, outcome.report["unplaced"]) == (3, ["b"])


def test_tiles_of_a_large_matrix_are_unplaced_and_no_fault(diff):
    matrix = c.to_bfloat16(np.random.default_rng(5).standard_normal((600, 600), np.float32))
    tiles = [tile for half in np.split(matrix, 2) for tile in np.split(half, 2, 1)]
    assert diff({"a": matrix}, dict(zip("bcde", tiles))).code == 3


def test_nothing_to_compare_is_no_pass(diff):
    state = c.model(layers=1)
    assert diff(state, state, "--include", "nothing").code == 3


def test_a_tolerance_is_refused(diff):
    assert diff({}, {}, "--close").code == 2


def test_reports_have_the_rules_as_text(diff, tmp_path):
    state = {"<a>&": c.model(layers=0)["embed.weight"]}
    page, junit = tmp_path / "r.html", tmp_path / "r.xml"
    rules = agrees(diff(state, {"b": state["<a>&"]}, "--html", page, "--junit", junit))
    assert rules == ["b = <a>&"]
    assert "b = &lt;a&gt;&amp;" in page.read_text()
    assert ElementTree.parse(junit).find(".//system-out").text == rules[0]


def test_plain_diff_suggests_the_flag_and_renames_that_work(diff):
    state = c.model()
    actual = {key.replace(".gate.", ".w1."): a for key, a in c.renamed(state).items()}
    outcome = diff(state, actual, flag=None)
    first, second = outcome.report["notes"]
    assert "--rearranged" in first
    assert diff(state, actual, *shlex.split(second.partition(": ")[2]), flag=None).code == 0
    del state["head.weight"]
    assert diff(c.model(), state, flag=None).report["notes"] == []


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32])
@pytest.mark.parametrize("shape", [(300, 523), (3, 130, 200)])
def test_every_element_of_a_large_transpose_is_compared(diff, shape, dtype):
    random = np.random.default_rng(3)
    source = (random.normal(size=shape) * 30).astype(dtype)
    turned = source.swapaxes(-1, -2).copy()
    (rule,) = agrees(diff({"w": source}, {"t": turned}))
    assert "transposed" in rule
    for at in (0, *random.integers(turned.size, size=3), -1):
        wrong = turned.copy()
        wrong.flat[at] += 1
        assert codes(diff({"w": source}, {"t": wrong})) <= {"wrong_values", "lost", "foreign"}


@pytest.mark.parametrize("turned", [[3], [0, 1, 2]])
@pytest.mark.parametrize("layers", [[1], [0, 1, 2]])
def test_a_stack_that_is_only_partly_transposed_is_named(diff, layers, turned):
    random = np.random.default_rng(4)
    state = {f"l.{i}.e": random.normal(size=(4, 32, 32)).astype(np.float32) for i in range(3)}
    actual = {key: value.copy() for key, value in state.items()}
    for layer in layers:
        actual[f"l.{layer}.e"][turned] = state[f"l.{layer}.e"][turned].swapaxes(1, 2)
    outcome = diff(state, actual)
    assert codes(outcome) == {"irregular_keys"}
    keys = {key for finding in outcome.report["findings"] for key in finding["keys"]}
    assert keys == {f"l.{layer}.e" for layer in layers}


def test_a_symmetric_matrix_in_a_stack_is_no_finding(diff):
    stack = np.random.default_rng(5).normal(size=(4, 32, 32)).astype(np.float32)
    for at in (0, 2):
        stack[at] = stack[at] + stack[at].T
    agrees(diff({"e": stack}, {"t": stack.swapaxes(1, 2).copy()}))
