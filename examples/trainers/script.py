"""A training script that knows nothing of shardcheck. Check it with:

shardcheck resume --compare final.pt -- python examples/trainers/script.py {dir}
"""

import os
import pathlib
import sys

import torch
from torch import nn


def main(folder: pathlib.Path) -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.3), nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    done, last = 0, folder / "last.pt"
    if last.exists():
        state = torch.load(last)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        torch.set_rng_state(state["generator"])
        done = state["done"]
    for step in range(done + 1, 9):
        (model(torch.randn(4, 3)) - 1).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 2 == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            state.update(generator=torch.get_rng_state(), done=step)
            torch.save(state, folder / "last.part")
            os.replace(folder / "last.part", last)
    torch.save(model.state_dict(), folder / "final.pt")


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
