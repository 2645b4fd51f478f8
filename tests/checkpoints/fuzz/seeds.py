"""Usage: seeds.py OUT SAMPLES... Bundles sample checkpoints, in one corpus for each parser."""

import json
import pathlib
import sys
import zipfile


def corpus_of(names):
    text = " ".join(names)
    for mark, corpus in [
        (".metadata", "dcp"),
        ("_optim_states", "zero"),
        ("rank", "ranks"),
        (".safetensors", "safetensors"),
    ]:
        if mark in text:
            return corpus
    return "torch"


def member(path, bare):
    if bare and path.suffix != ".distcp" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            name = next(name for name in archive.namelist() if name.endswith("data.pkl"))
            return f"\n#file @{path.name}\n".encode() + archive.read(name)
    return f"\n#file {path.name}\n".encode() + path.read_bytes()


def add_seeds(out, sample):
    path = sample / json.loads((sample / "case.json").read_text())["path"]
    files = [path] if path.is_file() else sorted(p for p in path.rglob("*") if p.is_file())
    files = [file for file in files if file.name not in ("latest", "README.md")]
    corpus = corpus_of(file.name for file in files)
    for bare in (False, True):
        folder = out / ("pickle" if bare and corpus == "torch" else corpus)
        folder.mkdir(parents=True, exist_ok=True)
        bundle = b"".join(member(file, bare) for file in files)
        (folder / f"{sample.name}-{bare:d}").write_bytes(bundle)


if __name__ == "__main__":
    for samples in sys.argv[2:]:
        for case in pathlib.Path(samples).glob("*/case.json"):
            add_seeds(pathlib.Path(sys.argv[1]), case.parent)
