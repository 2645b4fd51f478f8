"""What a rank remembers of an operator's result is what torch works out."""

COMPARING = """
    import itertools
    from torch.distributed.tensor._sharding_prop import ShardingPropagator
    from shardcheck._rank.elementwise import remembering_forms, remembering_placements
    from shardcheck.compat import Partial, Replicate, Shard
    from shardcheck.meshes import grid_mesh, on_mesh

    OPERATORS = [
        lambda a: a.detach().clone().mul_(2).addcmul_(a, a).copy_(a),
        lambda a: (a / 2, a * 2, a * 0.5, a > 0, a.to(torch.float64), a.sqrt()),
        lambda a: [torch.zeros_like(a, dtype=to) for to in (None, torch.bool, torch.bfloat16)],
        lambda a: (a + a.double(), a.mT.clone(), a.mT * 2, a + a.sum(1, keepdim=True)),
    ]

    def compare(method, remembering, spared):
        slow, asked = getattr(ShardingPropagator, method).__wrapped__, []
        quick = remembering(lambda *call: asked.append(call) or slow(*call))

        def both(*call):
            asked.clear()
            answer = quick(*call)
            if not asked:
                spared.append(method)
                assert answer == slow(*call), call
            return answer

        setattr(ShardingPropagator, method, both)

    def save(model, ctx):
        spared = []
        compare("_propagate_tensor_meta_non_cached", remembering_forms, spared)
        compare("propagate_op_sharding_non_cached", remembering_placements, spared)
        shapes = [(8, 3), (4, 1), (5, 2), (7, 3), (1, 4), (3, 1), (0, 2)]
        dtypes = (torch.bfloat16, torch.float32, torch.int32)
        for shape, dtype, operator in itertools.product(shapes, dtypes, OPERATORS):
            operator(on_mesh(torch.ones(shape, dtype=dtype), ctx.mesh, [Shard(0)]))
        for shape in [(2, 1, 1, 1), (2, 3, 2, 2), (1,), (3,), (1, 1, 2), ()]:
            whole = on_mesh(torch.ones(shape), ctx.mesh, [Replicate()])
            for operator in OPERATORS[:3]:
                operator(whole)
            if whole.dim() == 4:
                whole.clone(memory_format=torch.channels_last)
        grid = grid_mesh(ctx, "rows", "columns")
        for shape, first in itertools.product(shapes, (Shard(0), Shard(1), Partial())):
            on_mesh(torch.ones(shape), grid, [first, Shard(0)]).detach().sqrt()
        fewest = min(map(spared.count, set(spared))) * (len(set(spared)) == 2)
        pathlib.Path(f"spared-{ctx.rank}").write_text(str(fewest))
        return model.state_dict()

    compares = sc.subject(lambda: nn.Linear(1, 1), shard="unsharded", save=save, dtype="float32")
"""


def test_remembered_results_equal_torchs_own(driver):
    options = ("--property", "save", "--world", 4, "--cases", 1, "--no-shrink")
    file = driver.write("comparing.py", COMPARING)
    assert driver.run("run", file, *options).code == 0
    assert int((driver.folder / "spared-0").read_text()) > 50
