"""A repro script gives the driver's verdict, and does not lean on PyTorch's gather for it."""

import json
import sys
import textwrap

LOADER = """
    def layers():
        return nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))

    def load(model, state, ctx):
        for key, weight in model.named_parameters():
            if local(weight).numel():
                local(weight).copy_(state[key] * {factor})

    subject = sc.subject(layers, shard="fsdp2_tp", dtype="float32", load=load)
"""


def test_a_fixed_loader_passes_where_tensor_parallelism_leaves_a_shard_empty(driver):
    faulty = driver.write("faulty.py", LOADER.format(factor=2))
    result = driver.run("run", faulty, "--property", "load", "--world", 2, "--cases", 1)
    finding = result.finding("subject")
    assert (finding["kind"], finding["case"]["world"]) == ("values", 2), result
    # The other tests fork a script's ranks. This one spawns them, as a user's run does.
    assert driver.repro(finding, python=sys.executable).returncode == 1
    passing = driver.repro(finding, driver.write("fixed.py", LOADER.format(factor=1)))
    assert passing.returncode == 0, passing.stdout + passing.stderr


SWAPPED_ROWS = """
    from torch.distributed.fsdp._fully_shard._fsdp_param import FSDPParam
    shard = FSDPParam._init_sharded_param
    def swapping(self, parameter, *rest):
        parameter.data = parameter.data.flip(0)
        return shard(self, parameter, *rest)
    FSDPParam._init_sharded_param = swapping
"""


def test_a_script_shows_a_sharding_that_undoes_its_own_error(driver):
    text = (
        SWAPPED_ROWS
        + "    rows = sc.subject(lambda: nn.Linear(1, 2), load='sharded', dtype='float32')"
    )
    case = {"property": "reshard", "world": 1, "params": {}, "dtype": "float32", "init": "eager"}
    case.update(shard="fsdp2", stacks=[{"module": "", "recipes": ["fsdp2"]}], route="sharded")
    case.update(strict=True, data_seed=0, options={"restore": "before_sharding"})
    saved = {"format": 2, "subject": {"name": "rows", "file": [driver.write("rows.py", text)]}}
    saved.update(case=case, ranks="gloo", device="cpu", tolerances=[])
    saved.update(failure={"kind": "values", "step": "shard", "error": "", "flaky": False})
    (driver.folder / "case.json").write_text(json.dumps(saved))
    finding = driver.run("replay", "case.json").finding("rows")
    script = driver.folder / finding["repro"]
    assert finding["step"] == "shard" and driver.repro(finding).returncode == 0
    planted = "import torch\n" + textwrap.dedent(SWAPPED_ROWS)
    script.write_text(script.read_text().replace("import torch\n", planted, 1))
    assert driver.repro(finding).returncode == 1
