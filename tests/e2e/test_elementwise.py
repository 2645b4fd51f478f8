"""A result's form that a rank remembers is the one that torch works out."""

COMPARING = """
    import itertools
    from torch.distributed.tensor._sharding_prop import ShardingPropagator
    from shardcheck._rank.elementwise import remembering
    from shardcheck.compat import Replicate, Shard
    from shardcheck.meshes import on_mesh

    OPERATORS = [
        lambda a: a.detach().clone().mul_(2).addcmul_(a, a),
        lambda a: (a / 2, a * 2, a * 0.5, a > 0, a.to(torch.float64), a.sqrt()),
        lambda a: (torch.zeros_like(a), torch.zeros_like(a, dtype=torch.bool)),
        lambda a: (a + a.double(), a.mT.clone(), a.mT * 2, a + a.sum(1, keepdim=True)),
    ]

    def save(model, ctx):
        slow = ShardingPropagator._propagate_tensor_meta_non_cached.__wrapped__
        asked, answered = [], []
        quick = remembering(lambda *call: asked.append(call) or slow(*call))

        def both(*call):
            answered.append(quick(*call))
            assert answered[-1] == slow(*call), call
            return answered[-1]

        ShardingPropagator._propagate_tensor_meta_non_cached = both
        shapes = [(2, 3), (5, 2), (3, 3), (1, 4), (1, 2), (4, 1), (3, 1), (0, 2), (0, 3)]
        for shape, dtype in itertools.product(shapes, (torch.bfloat16, torch.int32)):
            for operator in OPERATORS:
                operator(on_mesh(torch.ones(shape, dtype=dtype), ctx.mesh, [Shard(0)]))
        for shape in [(2, 1, 1, 1), (2, 3, 2, 2), (1,), (3,), (1, 1, 2), ()]:
            whole = on_mesh(torch.ones(shape), ctx.mesh, [Replicate()])
            for operator in OPERATORS[:3]:
                operator(whole)
            if whole.dim() == 4:
                whole.clone(memory_format=torch.channels_last)
        pathlib.Path("spared").write_text(str(len(answered) - len(asked)))
        return model.state_dict()

    compares = sc.subject(lambda: nn.Linear(1, 1), shard="unsharded", save=save, dtype="float32")
"""


def test_remembered_results_equal_torchs_own(driver):
    options = ("--property", "save", "--world", 1, "--cases", 1, "--no-shrink")
    file = driver.write("comparing.py", COMPARING)
    assert driver.run("run", file, *options).code == 0
    assert int((driver.folder / "spared").read_text()) > 50
