"""Usage: seeds.py OUT SAMPLES... Bundles sample checkpoints, in one corpus for each parser."""

import json
import pathlib
import sys
import zipfile

# The first of these that is in a sample's paths names its corpus.
CORPORA = [
    ("iter_", "megatron"),
    (".metadata", "dcp"),
    ("_model_states", "zero"),
    ("rank", "ranks"),
    (".gguf", "arrays"),
    (".np", "arrays"),
    (".safetensors", "safetensors"),
    ("", "torch"),
]
TEXT = {
    "config.json": '{"auto_map": {"A": ["a.B", null]}, "custom_pipelines": {"p": {"impl": "a.C"}}}',
    "a.py": "from .b import c, d\nfrom . import (e)\n",
    "suite.toml": "format = 1\n[[check]] # '\na.'b' = { c = [\"\\\"\", '''d'''] }\n",
}


def member(name, content):
    return f"\n#file {name}\n".encode() + content


def file_member(path, name, bare):
    if bare and path.suffix not in (".distcp", ".npz") and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            pickle = next(entry for entry in archive.namelist() if entry.endswith("data.pkl"))
            return member(f"@{name}", archive.read(pickle))
    return member(name, path.read_bytes())


def add_seed(folder, name, members):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(b"".join(members))


def add_seeds(out, sample):
    path = sample / json.loads((sample / "case.json").read_text())["path"]
    files = {path: path.name}
    if path.is_dir():
        found = sorted(file for file in path.rglob("*") if file.is_file())
        files = {file: str(file.relative_to(path)) for file in found if file.suffix != ".md"}
    corpus = next(corpus for mark, corpus in CORPORA if mark in " ".join(files.values()))
    for bare in (False, True):
        members = [file_member(file, name, bare) for file, name in files.items()]
        add_seed(out / corpus, f"{sample.name}-{bare:d}", members)


if __name__ == "__main__":
    corpora = pathlib.Path(sys.argv[1])
    for samples in sys.argv[2:]:
        for case in pathlib.Path(samples).glob("*/case.json"):
            add_seeds(corpora, case.parent)
    add_seed(corpora / "text", "text", [member(name, text.encode()) for name, text in TEXT.items()])
