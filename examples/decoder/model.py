"""The model that decoder.h runs on several ranks, as it is trained on one."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional


class Decoder(nn.Module):
    """One block between a tied embedding and head. `group` query heads share a KV head."""

    def __init__(
        self, vocab: int, width: int, kv_heads: int, group: int, head_dim: int, hidden: int
    ) -> None:
        super().__init__()
        self.head_dim = head_dim
        self.qkv_sizes = [kv_heads * group * head_dim, kv_heads * head_dim, kv_heads * head_dim]
        self.embedding = nn.Embedding(vocab, width)
        self.attention_norm = nn.RMSNorm(width, eps=1e-5)
        self.qkv = nn.Linear(width, sum(self.qkv_sizes), bias=False)
        self.out = nn.Linear(self.qkv_sizes[0], width, bias=False)
        self.mlp_norm = nn.RMSNorm(width, eps=1e-5)
        self.gate_up = nn.Linear(width, 2 * hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)
        self.final_norm = nn.RMSNorm(width, eps=1e-5)
        self.head = nn.Linear(width, vocab, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """Takes one sequence, and gives logits of shape [tokens, vocab]."""
        x = self.embedding(tokens)
        q, k, v = (
            part.unflatten(1, (-1, self.head_dim)).transpose(0, 1)
            for part in self.qkv(self.attention_norm(x)).split(self.qkv_sizes, dim=1)
        )
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(attended.transpose(0, 1).flatten(1))
        gate, up = self.gate_up(self.mlp_norm(x)).chunk(2, dim=1)
        x = x + self.down(functional.silu(gate) * up)
        return self.head(self.final_norm(x))
