"""What a CPU can show of how ranks behave on a GPU."""

import pytest
from driving import ROOT

ONE_CASE = ("--property", "load", "--world", 2, "--cases", 1, "--no-shrink")
SUBJECT = """
    @sc.subject(load=load, dtype="float32")
    def linear():
        return nn.Linear(2, 4)
"""
LOAD = """
    from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict

    def load(model, state, ctx):
        set_model_state_dict(model, state, options=StateDictOptions(full_state_dict=True))
"""


def run(driver, in_load, at_import=""):
    """`in_load` ends a correct load."""
    body = "".join(f"        {line}\n" for line in in_load)
    return driver.run("run", driver.write("gpu.py", at_import + LOAD + body + SUBJECT), *ONE_CASE)


@pytest.mark.parametrize("options", [("--ranks", "nccl"), ("--require", "cuda")])
def test_a_missing_gpu_is_never_a_pass(driver, options):
    result = driver.run("run", ROOT / "suites/wrapper_stacks.py", "--cases", 1, *options)
    assert (result.code, result.report["verdict"]) == (3, "unchecked"), result
    assert "GPU" in result.report["unchecked"][0]


def test_an_unmatched_call_that_returns_at_once_is_a_deadlock_of_its_step(driver):
    lines = ["if ctx.rank == 0:", "    dist.all_reduce(torch.ones(1), async_op=True)"]
    finding = run(driver, lines).finding("linear")
    assert (finding["code"], finding["step"], finding["ranks"]) == ("deadlock", "load", [1])


def test_a_split_that_a_rank_skips_is_a_proved_deadlock(driver):
    lines = ["if ctx.rank == 0:", "    dist.split_group(None, [[0, 1]])"]
    driver.plant("""
        import torch.distributed as dist
        dist.split_group = lambda parent_pg, ranks: dist.group.WORLD.get_group_store().wait(["no"])
    """)
    finding = run(driver, lines).finding("linear")
    assert finding["code"] == "deadlock" and "new_group" in finding["message"]


def test_operators_that_gloo_lacks_on_a_gpu_go_through_the_host(driver):
    staging = """
    from shardcheck._rank import gpus
    staged, through_host = [], gpus.through_host
    gpus.on_gpu = torch.is_tensor
    gpus.through_host = lambda name, *args: staged.append(name) or through_host(name, *args)
    """
    lines = [
        "whole, part = torch.zeros(2), torch.tensor([ctx.rank + 1.0])",
        "dist.group.WORLD.allgather_into_tensor_coalesced([whole], [part]).wait()",
        "(dist.recv if ctx.rank else dist.send)(part, 1 - ctx.rank)",
        "assert whole.tolist() == [1, 2] and part == 1 and len(set(staged)) == 2, staged",
        "parts = [torch.zeros(1), torch.zeros(1)]",
        "dist.all_to_all(parts, [torch.tensor([ctx.rank + 1.0])] * 2)",
        "assert torch.cat(parts).tolist() == [1, 2] and 'alltoall_' in staged, staged",
    ]
    assert run(driver, lines, staging).code == 0


def test_cpu_ranks_see_no_gpu_and_new_groups_have_no_deadline(driver):
    driver.environment["CUDA_VISIBLE_DEVICES"] = "7"
    lines = [
        "assert os.environ['CUDA_VISIBLE_DEVICES'] == ''",
        "assert dist.new_group([0, 1])._get_backend(ctx.device).options._timeout.days > 0",
    ]
    assert run(driver, lines).code == 0


def test_a_file_that_spoils_forks_is_imported_in_each_rank(driver):
    spoiling = """
    IMPORTER = os.getpid()
    torch.cuda._is_in_bad_fork = lambda: os.getpid() != IMPORTER
    if "RANK" not in os.environ and "CUDA_VISIBLE_DEVICES" not in os.environ:
        torch.cuda.device_count = lambda: 1
    """
    del driver.environment["CUDA_VISIBLE_DEVICES"]
    assert run(driver, ["assert os.getpid() == IMPORTER"], spoiling).code == 0


def test_a_torch_without_fsdp1_loses_only_its_recipes(driver):
    driver.plant("""
        import torch.distributed._shard.sharded_tensor as sharded, torch.distributed.fsdp as fsdp
        import torch.distributed.checkpoint.state_dict, torch.distributed.tensor.parallel
        del fsdp.FullyShardedDataParallel, sharded.ShardedTensor
    """)
    text = "linear = sc.subject(lambda: nn.Linear(2, 4), shard=sc.choice('fsdp2', 'fsdp1'))"
    options = ("--property", "load", "--world", 2, "--cases", 6)
    result = driver.run("run", driver.write("old.py", text), *options)
    assert result.code == 0 and "fsdp1 does not work here" in result.out, result


def test_a_gpu_that_is_counted_but_does_not_work_is_no_finding(driver):
    driver.plant("""
        import torch
        torch.cuda.device_count, torch.cuda.is_available = lambda: 1, lambda: True
        torch.cuda.set_device = lambda index: None
    """)
    file = driver.write("gpu.py", LOAD + SUBJECT)
    result = driver.run("run", file, "--property", "load", "--ranks", "nccl", "--world", 1)
    assert (result.code, result.report["findings"]) == (3, []), result


def test_ranks_on_a_gpu_get_gloo_for_the_host_and_round_as_a_cpu_does(driver):
    lines = [
        "from shardcheck._rank import gpus, joining",
        "torch.cuda.set_device = lambda index: None",
        "gpu = gpus.take_gpu(0)",
        "assert not torch.backends.cudnn.allow_tf32",
        "shared = dist.new_group(backend=joining.backend_by_device('gloo', gpu))",
        "assert {shared._get_backend(d).name() for d in (gpu, ctx.device)} == {'gloo'}",
        "nccl = dist.BackendConfig(joining.backend_by_device('nccl', gpu))",
        "assert nccl.get_device_backend_map() == {'cpu': 'gloo', 'cuda': 'nccl'}",
    ]
    assert run(driver, lines).code == 0


@pytest.mark.parametrize("full", [False, True])
def test_idle_ranks_end_once_a_gpu_is_full(driver, full):
    text = f"""
    from shardcheck._rank.wire import Wire
    send = Wire.send
    Wire.send = lambda wire, told, *rest: send(wire, {{**told, "gpu_is_full": {full}}}, *rest)

    def build():
        if not dist.is_initialized():
            pathlib.Path(f"{{os.getpid()}}.pid").touch()
        return nn.Linear(2, 4)

    linear = sc.subject(build)
    """
    options = ("--property", "load", "--world", 2, "--cases", 4)
    assert driver.run("run", driver.write("full.py", text), *options).code == 0
    single_devices = len(list(driver.folder.glob("*.pid")))
    assert single_devices >= 4 if full else single_devices == 1


def test_every_free_block_of_a_gpus_cache_is_overwritten_before_it_is_released(driver):
    allocator = """
    from unittest import mock
    from shardcheck._rank import gpus

    def block(size, state="inactive"):
        return {"size": size, "state": state}

    def releasing(free_bytes):
        cuda, fill = mock.Mock(), mock.Mock()
        cuda.attach_mock(fill, "fill")
        cuda.mem_get_info.return_value = (free_bytes, 100)
        cuda.memory_snapshot.return_value = [
            {"device": 1, "blocks": [block(512), block(1024, "active_allocated"), block(4096)]},
            {"device": 0, "blocks": [block(2048)]},
        ]
        with mock.patch.object(torch, "cuda", cuda), mock.patch.object(torch, "full", fill):
            is_full = gpus.release_memory(torch.device("cuda", 1))
        order = [name for name, _, _ in cuda.mock_calls if name in ("fill", "empty_cache")]
        assert order == ["fill", "fill", "empty_cache"]
        assert [call.args[0] for call in fill.call_args_list] == [(4096,), (512,)]
        return is_full
    """
    assert run(driver, ["assert releasing(10) and not releasing(90)"], allocator).code == 0
