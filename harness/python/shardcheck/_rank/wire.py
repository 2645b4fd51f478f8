"""Messages to and from the driver: two little-endian lengths, JSON, then raw bytes."""

from __future__ import annotations

import array
import json
import socket
import struct
import threading
from collections.abc import Sequence
from typing import Any

_LENGTHS = struct.Struct("<QQ")
_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))


class Wire:
    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.set_inheritable(False)
        # Descriptors that came with messages, oldest first.
        self.descriptors: list[int] = []
        self._sending = threading.Lock()

    def send(self, message: dict[str, Any], chunks: Sequence[bytes] = ()) -> None:
        text = _ENCODER.encode(message).encode("utf-8", "replace")
        head = _LENGTHS.pack(len(text), sum(map(len, chunks)))
        with self._sending:
            self.socket.sendall(b"".join([head, text, *chunks]))

    def receive(self) -> tuple[dict[str, Any], bytearray]:
        """Raises EOFError once the driver is gone."""
        text_size, blob_size = _LENGTHS.unpack(self._read(_LENGTHS.size))
        return json.loads(self._read(text_size)), self._read(blob_size)

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            count, extras, _, _ = self.socket.recvmsg_into([rest], socket.CMSG_SPACE(4))
            if count == 0:
                raise EOFError
            for _, _, payload in extras:
                self.descriptors.extend(array.array("i", payload))
            rest = rest[count:]
        return data
