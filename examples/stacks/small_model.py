"""A language model with blocks, buffers and, if asked, a head tied to its embedding."""

from torch import Tensor, nn

import shardcheck as sc

SIZES = dict(vocab=sc.ints(1, 9), width=sc.ints(1, 6), tied=sc.choice(False, True))


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(width)
        self.up = nn.Linear(width, 2 * width)
        self.down = nn.Linear(2 * width, width)

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + self.down(self.up(self.norm(hidden)).relu())


class SmallModel(nn.Module):
    def __init__(self, vocab: int, width: int, tied: bool = False) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocab, width)
        self.blocks = nn.Sequential(Block(width), Block(width))
        self.head = nn.Linear(width, vocab, bias=False)
        if tied:
            self.head.weight = self.embedding.weight

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.blocks(self.embedding(tokens)))
