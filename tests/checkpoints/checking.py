"""Runs the checkpoint commands as a user would, and reads and writes safetensors without torch."""

import dataclasses
import json
import os
import pathlib
import struct
import subprocess
import tempfile

HERE = pathlib.Path(__file__).resolve().parent
SAMPLES = HERE / "samples"
SHARDCHECK = os.environ.get("SHARDCHECK", str(HERE.parents[1] / ".venv/bin/shardcheck"))


@dataclasses.dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str
    report: dict

    def only_finding(self):
        assert self.code == 1, self
        (finding,) = self.report["findings"]
        return finding

    def refuses(self, *phrases):
        assert (self.code, self.stdout) == (2, ""), self
        assert len(self.stderr.splitlines()) == 1
        assert self.report.get("verdict") != "agree"
        for phrase in phrases:
            assert str(phrase) in self.stderr


def shardcheck(*arguments, **options):
    with tempfile.TemporaryDirectory() as scratch:
        report = pathlib.Path(scratch, "report.json")
        command = [SHARDCHECK, *map(str, arguments), "--json", str(report)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        fields = json.loads(report.read_text()) if report.exists() else {}
    return Outcome(done.returncode, done.stdout, done.stderr, fields)


def read_safetensors(path):
    """Key to dtype, shape and bytes."""
    content = pathlib.Path(path).read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    header = json.loads(content[8:start])
    header.pop("__metadata__", None)
    return {
        key: (entry["dtype"], entry["shape"], content[start:][slice(*entry["data_offsets"])])
        for key, entry in header.items()
    }


def write_safetensors(path, tensors):
    header, data = {}, b""
    for key, (dtype, shape, content) in tensors.items():
        offsets = [len(data), len(data) + len(content)]
        header[key] = {"dtype": dtype, "shape": list(shape), "data_offsets": offsets}
        data += content
    text = json.dumps(header).encode()
    pathlib.Path(path).write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


def write_arrays(path, arrays):
    names = {"float16": "F16", "float32": "F32", "float64": "F64", "int64": "I64"}
    tensors = {key: (names[a.dtype.name], a.shape, a.tobytes()) for key, a in arrays.items()}
    return write_safetensors(path, tensors)
