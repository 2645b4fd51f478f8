"""Usage: folders.py FOLDER [torchtune]. Saves whole folders, as training libraries leave them.

With `torchtune`, makes only the sample of the torchtune release on the path (0.4, 0.5 or 0.6).
"""

import copy
import importlib.metadata
import os
import pathlib
import shutil
import sys
import tempfile
from unittest import mock

import torch
from safetensors.torch import load_file
from sample import describe
from torch import nn

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b"]
SIZES = {
    "vocab_size": len(WORDS),
    "hidden_size": 4,
    "intermediate_size": 6,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 8,
}


def release(package):
    return f"{package} {importlib.metadata.version(package)}"


def prefixed(prefix, model):
    return {f"{prefix}.{key}": value for key, value in model.state_dict().items()}


def randomised(model):
    """Leaves no two tensors alike, as biases and norms are at first."""
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    return model


def llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    return randomised(LlamaForCausalLM(LlamaConfig(**SIZES)))


def tokenizer():
    from transformers import BertTokenizer

    return BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)})


def with_accelerate(folder):
    from accelerate import Accelerator

    class Progress:
        losses = torch.rand(3)

        def state_dict(self):
            return {"epoch": 1, "losses": self.losses}

        def load_state_dict(self, state):
            pass

    accelerator = Accelerator(cpu=True)
    models = [nn.Linear(5, 3), nn.Linear(3, 2)]
    optimizers = [torch.optim.AdamW(model.parameters()) for model in models]
    scheduler = torch.optim.lr_scheduler.StepLR(optimizers[0], 1)
    first, second, *stepped = accelerator.prepare(*models, *optimizers, scheduler)
    accelerator.register_for_checkpointing(Progress())
    accelerator.backward(second(first(torch.randn(4, 5))).square().mean())
    for each in stepped:
        each.step()
    expected = {**first.state_dict(), **prefixed("model_1", second)}
    expected["custom_checkpoint_0.losses"] = Progress.losses
    describe(folder, expected, path="ckpt", writer=f"{release('accelerate')}, save_state")
    accelerator.save_state(folder / "ckpt")


def with_sentence_transformers(folder):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules
    from transformers import BertConfig, BertModel

    bert = randomised(BertModel(BertConfig(**SIZES)))
    bert.save_pretrained("base")
    tokenizer().save_pretrained("base")
    dense = modules.Dense(4, 3)
    stack = [modules.Transformer("base"), modules.Pooling(4), dense, modules.Normalize()]
    expected = {**bert.state_dict(), **prefixed("2_Dense", dense)}
    describe(folder, expected, path="model", writer=f"{release('sentence-transformers')}, save")
    SentenceTransformer(modules=stack, device="cpu").save(str(folder / "model"))


def with_diffusers(root):
    from diffusers import DDIMScheduler, LDMPipeline, UNet2DModel, VQModel

    sizes = {"block_out_channels": (2,), "layers_per_block": 1, "norm_num_groups": 1}
    blocks = {"down_block_types": ("DownBlock2D",), "up_block_types": ("UpBlock2D",)}
    unet = UNet2DModel(4, 1, 1, mid_block_type=None, **blocks, **sizes)
    vqvae = VQModel(
        1, 1, latent_channels=1, num_vq_embeddings=3, mid_block_add_attention=False, **sizes
    )
    pipeline = LDMPipeline(randomised(vqvae), randomised(unet), DDIMScheduler())
    expected = {**prefixed("unet", unet), **prefixed("vqvae", vqvae)}
    writer = f"{release('diffusers')}, save_pretrained"
    for name, how in (("diffusers", writer), ("diffusers-variants", f"{writer}, also as fp16")):
        describe(root / name, expected, path="pipeline", writer=how)
        pipeline.save_pretrained(root / name / "pipeline")
    halved = copy.deepcopy(pipeline).to(torch.float16)
    halved.save_pretrained(root / "diffusers-variants/pipeline", variant="fp16")


def with_trainer(folder):
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Describe(TrainerCallback):
        """Describes the first checkpoint, which differs from the last and the final model."""

        def on_save(self, args, state, control, model, **_):
            if state.global_step == 1:
                writer = f"{release('transformers')}, Trainer"
                describe(folder, model.state_dict(), path="out/checkpoint-1", writer=writer)
                args.save_only_model = True  # Keeps the sample small.

    # The arguments record the path that they are given.
    arguments = TrainingArguments(
        "out", max_steps=2, save_steps=1, learning_rate=0.1, use_cpu=True, report_to="none"
    )
    rows = [{"input_ids": torch.arange(7), "labels": torch.arange(7)}]
    trainer = Trainer(llama(), arguments, train_dataset=rows, callbacks=[Describe()])
    trainer.train()
    trainer.save_model()
    trainer.save_state()
    shutil.move("out", folder / "out")


def with_torchtune(root):
    base = pathlib.Path("base")
    llama().save_pretrained(base, max_shard_size=500)
    files = sorted(base.glob("*.safetensors"))
    expected = {key: value for path in files for key, value in load_file(path).items()}

    # torchtune imports these, some in releases that need an older torch. Saving uses none.
    unused = """datasets datasets.distributed sentencepiece tiktoken tiktoken.load
        torchvision torchvision.transforms torchvision.transforms.v2 torchao
        torchao.dtypes torchao.dtypes.nf4tensor torchao.quantization torchao.quantization.qat
        torchao.quantization.qat.linear torchao.quantization.prototype.qat"""
    stand_in = mock.MagicMock(__version__="0.7.0", __spec__=None)
    sys.modules.update(dict.fromkeys(unused.split(), stand_in))
    from torchtune.training import FullModelHFCheckpointer

    name, path = {
        "0.4": ("torchtune", "out"),
        "0.5": ("torchtune-0.5", "out/epoch_0"),
        "0.6": ("torchtune-0.6", "out/epoch_0"),
    }[importlib.metadata.version("torchtune")[:3]]
    writer = f"{release('torchtune')} (torch {torch.__version__}), FullModelHFCheckpointer"
    describe(root / name, expected, path=path, writer=writer)
    out = root / name / "out"
    out.mkdir()
    checkpointer = FullModelHFCheckpointer(
        str(base), [file.name for file in files], model_type="LLAMA2", output_dir=str(out)
    )
    state = checkpointer.load_checkpoint()
    parameters = [nn.Parameter(value.clone()) for value in state["model"].values()]
    optimizer = torch.optim.SGD(parameters, momentum=0.9)
    sum(parameter.square().sum() for parameter in parameters).backward()
    optimizer.step()
    state.update(optimizer=optimizer.state_dict(), seed=0, epochs_run=1, total_epochs=2)
    checkpointer.save_checkpoint(state, epoch=0, intermediate_checkpoint=True)


if __name__ == "__main__":
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    root = pathlib.Path(sys.argv[1]).resolve()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        if sys.argv[2:] == ["torchtune"]:
            with_torchtune(root)
        else:
            with_accelerate(root / "accelerate-two-models")
            with_sentence_transformers(root / "sentence-transformers")
            with_diffusers(root)
            with_trainer(root / "trainer")
