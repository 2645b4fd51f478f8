"""Usage: meshes.py FOLDER DISPUTED [--sweep 6|8] [--only GLOB]. Saves DTensors on each rank.

It runs with any torch from 2.4.

FOLDER gets the tensors whose full_tensor() is, on every rank, the tensor that they were cut from.
DISPUTED gets the others: there expected.safetensors is what was cut, full_tensor.safetensors is
torch's answer, and report.json says what it raised and which layouts it refused to build.
Four ranks save three sizes of each layout; with --sweep, 6 or 8 ranks save lengths 1 to 13.
"""

import argparse
import contextlib
import functools
import importlib
import inspect
import itertools
import json
import math
import multiprocessing.connection
import os
import pathlib
import tempfile
from fnmatch import fnmatch

import torch
import torch.distributed as dist
from safetensors.torch import save_file
from sample import describe
from torch.distributed._composable.fsdp import fully_shard
from torch.distributed._tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import parallel

MESHES = {4: [(4,), (2, 2), (1, 2, 2)], 6: [(6,), (2, 3), (3, 2)], 8: [(8,), (2, 2, 2)]}
AXES = ("replicas", "data", "tensor")


def internal(module, name):
    package = DTensor.__module__.replace(".api", "").replace("._api", "")
    return getattr(importlib.import_module(f"{package}.{module}"), name)


@functools.lru_cache(maxsize=None)
def mesh_of(shape):
    return init_device_mesh("cpu", shape, mesh_dim_names=AXES[-len(shape) :])


def distribute(whole, mesh, placements):
    # Cutting locally avoids a scatter, which gloo refuses for unequal pieces.
    local = "src_data_rank" in inspect.signature(distribute_tensor).parameters
    return distribute_tensor(whole, mesh, placements, **({"src_data_rank": None} if local else {}))


def placed(whole, mesh, axes):
    """Each axis is None (Replicate), a dim (Shard) or a dim and a split factor (_StridedShard)."""

    def placement(axis):
        if isinstance(axis, tuple):
            return internal("placement_types", "_StridedShard")(axis[0], split_factor=axis[1])
        return Replicate() if axis is None else Shard(axis)

    return distribute(whole, mesh, [placement(axis) for axis in axes])


def flattened(whole, mesh, axes):
    return placed(whole.view(2, -1), mesh, axes).view(-1)


def wrapped(whole, mesh, style):
    model = torch.nn.Linear(whole.shape[1], whole.shape[0], bias=False)
    model.weight = torch.nn.Parameter(whole)
    if style:
        parallel.parallelize_module(model, mesh["tensor"], style())
        mesh = mesh[mesh.mesh_dim_names[:-1]]
    fully_shard(model, mesh=mesh)
    return model.state_dict()["weight"]


def ordered(whole, mesh, order, how):
    """Cuts dim 0 over the mesh axes in `order`, and has the spec say so in one of three ways."""
    start = distribute(whole, mesh, [Replicate()] * mesh.ndim)
    spec_type = type(start._spec)
    shards = (Shard(0),) * mesh.ndim
    entries = (internal("_dtensor_spec", "ShardOrderEntry")(0, order),)
    if how == "shard_order":
        spec = spec_type(mesh, shards, start._spec.tensor_meta, shard_order=entries)
        move = internal("_redistribute", "redistribute_local_tensor")
        return DTensor(move(whole, start._spec, spec).clone(), spec, requires_grad=False)
    strided = spec_type._convert_shard_order_to_StridedShard(entries, shards, mesh)
    if how == "strided_order_redistributed":
        return start.redistribute(mesh, strided)
    return distribute(whole, mesh, strided)


def layouts(mesh, sweep):
    """Yields a name, a shape (0 for the length that varies), a builder and its arguments."""
    styles = {"colwise": parallel.ColwiseParallel, "rowwise": parallel.RowwiseParallel}
    if len(mesh) == 1:
        yield "fsdp2", (0, 2), wrapped, [None]
        yield "lone_strided", (0,), placed, [[(0, 2)]]
        yield "lone_strided_dim1", (2, 0), placed, [[(1, 2)]]
        yield "flattened_dim1", (0,), flattened, [[1]]
        return
    kind = "fsdp2" if len(mesh) == 2 else "hsdp"
    yield f"{kind}_over_tp_colwise", (0, 2), wrapped, [styles["colwise"]]
    yield f"{kind}_over_tp_rowwise", (0, 0), wrapped, [styles["rowwise"]]
    if len(mesh) == 2:
        yield "hsdp", (0, 2), wrapped, [None]
        yield "replicate_strided", (0,), placed, [[None, (0, 2)]]
        yield "strided_dim1_replicate", (2, 0), placed, [[(1, 2), None]]
        yield "strided_mismatched_shard", (0,), placed, [[(0, 2 * mesh[1]), 0]]
        yield "shard_strided", (0,), placed, [[0, (0, 2)]]
        yield "shard_shard", (0,), placed, [[0, 0]]
        yield "flattened_dim1_dim0", (0,), flattened, [[1, 0]]
    for order in itertools.permutations(range(len(mesh))):
        ways = ["shard_order"]
        if list(order) != sorted(order) and (sweep or len(mesh) == 2):
            ways += ["strided_order_distributed", "strided_order_redistributed"]
        for how in ways:
            yield f"{how}_{''.join(map(str, order))}", (0,), ordered, [order, how]


def list_cases(world, sweep):
    cases = {}
    for mesh in MESHES[world]:
        for name, shape, build, arguments in layouts(mesh, sweep):
            halved = any(word in name for word in ("replicate", "rowwise")) or name == "hsdp"
            sizes = {"even": 8, "uneven": 7, "empty": 1 if halved or build is flattened else 3}
            # Keeps the committed samples small: these nearly repeat other layouts.
            if build is ordered and (len(mesh) == 3 or name.endswith(("_01", "redistributed_10"))):
                sizes = {"uneven": 7}
            if sweep:
                sizes = {f"length{length:02}": length for length in (*range(1, 14), 4 * world)}
            for label, length in sizes.items():
                full = [size or length * (2 if build is flattened else 1) for size in shape]
                whole = torch.arange(1.0, math.prod(full) + 1).view(full) + 2000 * len(cases)
                key = f"mesh{'x'.join(map(str, mesh))}.{name}.{label}"
                cases[key] = (whole, mesh, build, arguments)
    return cases


def serve(rank, world, store, pipe, cases):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=world)
    built = {}

    def build(key):
        whole, mesh, builder, arguments = cases[key]
        built[key] = builder(whole.clone(), mesh_of(mesh), *arguments)

    def gather(key):
        full = built.pop(key).full_tensor()
        return list(full.shape), full.flatten().tolist()

    def save(keys, folder):
        for key in keys:
            build(key)
        # Through a file object the archive's inner names are shorter.
        with open(folder / f"model_world_size_{world}_rank_{rank}.pt", "wb") as file:
            torch.save({key: built[key] for key in keys}, file)

    actions = {"build": build, "gather": gather, "save": save}
    while True:
        action, arguments = pipe.recv()
        try:
            pipe.send((None, actions[action](*arguments)))
        except Exception as error:
            pipe.send((f"{type(error).__name__}: {error}"[:200], None))


class Ranks:
    """Forked ranks, replaced whenever a failure may have left them in different collectives."""

    def __init__(self, world, cases, scratch):
        self.world, self.cases = world, cases
        self.stores = (f"{scratch}/store{number}" for number in itertools.count())
        self.processes = {}

    def start(self):
        context, store = multiprocessing.get_context("fork"), next(self.stores)
        for rank in range(self.world):
            ours, theirs = context.Pipe()
            arguments = (rank, self.world, store, theirs, self.cases)
            self.processes[ours] = context.Process(target=serve, args=arguments, daemon=True)
            self.processes[ours].start()
            theirs.close()

    def close(self):
        for process in self.processes.values():
            process.kill()
        for process in self.processes.values():
            process.join()
        self.processes = {}

    def ask(self, action, *arguments):
        """Returns the first error, if any, and each rank's answer."""
        if not self.processes:
            self.start()
        for pipe in self.processes:
            pipe.send((action, arguments))
        patience = {"gather": 4, "build": 30, "save": 300}[action]
        waiting, errors, answers = set(self.processes), [], {}
        while waiting:
            ready = multiprocessing.connection.wait(waiting, 0.5 if errors else patience)
            if not ready:
                errors.append("a rank hung")
                break
            for pipe in ready:
                waiting.remove(pipe)
                try:
                    error, answers[pipe] = pipe.recv()
                except (EOFError, ConnectionError):
                    error = "a rank died"
                errors += [error] if error else []
        if not errors:
            return None, [answers[pipe] for pipe in self.processes]
        if len(answers) < self.world or errors != errors[:1] * self.world:
            self.close()
        return errors[0], []


def main(folder, disputed_folder, sweep, only):
    world = sweep or 4
    cases = {key: case for key, case in list_cases(world, sweep).items() if fnmatch(key, only)}
    agreed, disputed, answers = {}, {}, {}
    report = {"differs": [], "raises": {}, "refused": {}}
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        ranks = stack.enter_context(contextlib.closing(Ranks(world, cases, scratch)))
        for key, (whole, *_) in cases.items():
            error, _ = ranks.ask("build", key)
            if error == "a rank died":  # perhaps of the previous case's failed collective
                error, _ = ranks.ask("build", key)
            if error:
                report["refused"][key] = error
                continue
            error, gathered = ranks.ask("gather", key)
            fulls = [torch.tensor(values).view(shape) for shape, values in gathered]
            wrong = [full for full in fulls if not torch.equal(full, whole)]
            if error:
                disputed[key], report["raises"][key] = whole, error
            elif wrong:
                disputed[key], answers[key] = whole, wrong[0]
                report["differs"].append(key)
            else:
                agreed[key] = fulls[0]
        writer = f"torch {torch.__version__}, torch.save, meshes {json.dumps(MESHES[world])}"
        for target, expected in ((folder, agreed), (disputed_folder, disputed)):
            describe(target, expected, path="ckpt", writer=writer)
            (target / "ckpt").mkdir(exist_ok=True)
            error, _ = ranks.ask("save", list(expected), target / "ckpt")
            if error:
                raise SystemExit(error)
    save_file(answers, disputed_folder / "full_tensor.safetensors")
    (disputed_folder / "report.json").write_text(json.dumps(report, indent=1) + "\n")
    print(writer, {"agreed": len(agreed), **{kind: len(keys) for kind, keys in report.items()}})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument("disputed_folder", type=pathlib.Path)
    parser.add_argument("--sweep", type=int, choices=(6, 8))
    parser.add_argument("--only", default="*")
    torch.set_num_threads(1)
    # Ranks would each import this lazily, after every restart.
    importlib.import_module("torch._dynamo")
    main(**vars(parser.parse_args()))
