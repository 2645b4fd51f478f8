"""Models that are compared as a stream, real weights, and the memory that ranks take."""

import json
import pathlib
import re

from driving import FIXTURES, assert_refused

MIB = 1 << 20

# The first tensor is 96 MiB, and the driver has room for neither it nor a rank's part of it.
LARGE = """
    def large():
        return tied_head(3 * 8192, 1024)

    def weights():
        torch.manual_seed(0)
        return {"0.weight": torch.rand(3 * 8192, 1024)}

    def load(model, state, ctx):
        assert torch.equal(state["1.weight"][0], torch.rand(1024, generator=torch.manual_seed(0)))
        model.to_empty(device=ctx.device)
        local(model[0].weight).copy_(own_rows(state["0.weight"], ctx.rank, ctx.world))
        model[1].weight = model[0].weight
        while not os.path.exists("pid"):
            time.sleep(0.02)
        driver = pathlib.Path("pid").read_text()
        pathlib.Path("driver").write_text(pathlib.Path(f"/proc/{driver}/status").read_text())

    def load_rank_0s_rows(model, state, ctx):
        load(model, state, ctx)
        local(model[0].weight).copy_(own_rows(state["0.weight"], 0, ctx.world))

    shared = dict(dtype=None, init="meta", weights=weights, properties=["load"])
    right = sc.subject(large, load=load, **shared)
    wrong = sc.subject(large, load=load_rank_0s_rows, **shared)
"""


def test_a_large_model_is_compared_and_explained_in_a_small_driver(driver):
    process = driver.start("run", driver.write("large.py", LARGE), "--world", "2", "--cases", "1")
    (driver.folder / "draft").write_text(str(process.pid))
    (driver.folder / "draft").rename(driver.folder / "pid")
    result = driver.finish(process)
    assert result.findings("right") == [], result
    finding = result.finding("wrong")
    assert finding["ranks"] == [1]
    assert "should hold rows 12288-24575, but holds rows 0-12287" in finding["message"]
    # The last run of a case comes after others have been judged and explained.
    status = (driver.folder / "driver").read_text()
    assert f"\nPid:\t{process.pid}\n" in status
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 < 48 * MIB
    assert pathlib.Path(driver.folder, finding["repro"]).stat().st_size < MIB
    (memory,) = result.checks("right")[0]["memory"]
    assert [rank["shard_bytes"] for rank in memory["ranks"]] == [48 * MIB] * 2
    assert "peak memory" in result.out
    assert list(driver.temporary.glob("shardcheck-*")) == []


def test_memory_is_counted_to_the_byte_and_hides_no_deadlock(driver):
    file = driver.write(
        "counted.py",
        """
        def load(model, state, ctx):
            for _ in range(3):
                torch.empty(1000 * (ctx.rank + 1), dtype=torch.uint8)
            local(model.weight).copy_(own_rows(state["weight"], ctx.rank, ctx.world))

        def lonely_gather(model, state, ctx):
            load(model, state, ctx)
            if ctx.rank == 0:
                model.weight.full_tensor()

        shared = dict(build=table, params=dict(rows=4, width=5), dtype="float32")
        counted = sc.subject(load=load, **shared)
        lonely = sc.subject(load=lonely_gather, **shared)
        """,
    )
    options = ["--property", "load", "--world", "2", "--cases", "1", "--memory"]
    result = driver.run("run", file, *options)
    (memory,) = result.checks("counted")[0]["memory"]
    used = [(rank["shard_bytes"], rank["peak_bytes"]) for rank in memory["ranks"]]
    assert used == [(40, 1040), (40, 2040)], result
    assert result.finding("lonely")["kind"] == "hang"


def test_a_hook_that_gathers_exceeds_a_budget_that_its_twin_keeps(driver):
    result = driver.run("run", FIXTURES / "memory_budgets.py", "--cases", 10)
    for subject in ("gathers_to_load", "gathers_to_save"):
        finding = result.finding(subject)
        assert (finding["kind"], finding["case"]["world"]) == ("memory", 2), result
        assert result.findings(f"{subject}_twin") == [], result
        assert result.checks(f"{subject}_twin")[0]["cases"]["split"] > 0
    repro = driver.repro(result.finding("gathers_to_load"))
    assert repro.returncode == 1, repro
    assert "beyond the shards" in repro.stdout + repro.stderr


def test_weights_are_read_from_files_and_must_fit(driver):
    entry = {"dtype": "F32", "shape": [1, 1], "data_offsets": [0, 4]}
    header = json.dumps({"model.weight": entry}).encode()
    seven = b"\x00\x00\xe0\x40"
    (driver.folder / "w.safetensors").write_bytes(
        len(header).to_bytes(8, "little") + header + seven
    )
    file = driver.write(
        "files.py",
        """
        def load(model, state, ctx):
            assert state["weight"].item() == 7
            load_by_copy(model, state, ctx)

        shared = dict(build=table, params=dict(rows=1, width=1), load=load)
        fits = sc.subject(weights="w.safetensors::model", **shared)
        prefixed = sc.subject(weights="w.safetensors", **shared)
        """,
    )
    result = driver.run("run", file, "--property", "load", "--world", "1,2")
    assert result.checks("fits")[0]["cases"]["by_world"] == {"1": 2, "2": 2}, result
    assert result.findings("fits") == []
    assert_refused(result, "files.py::prefixed", "no tensor for 'weight'", "'model.weight'")
