"""A repro script gives the driver's verdict, and does not lean on PyTorch's gather for it."""

import sys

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
