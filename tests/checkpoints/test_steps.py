"""`inspect` on a run's folder: which steps are whole, and which of those is the newest."""

import shutil

import numpy as np
import pytest
from checking import SAMPLES, shardcheck, write_arrays


def steps_of(outcome):
    return {step["name"]: step.get("problem") for step in outcome.report["steps"]}


@pytest.fixture
def run(tmp_path):
    for step in 5, 20, 100:
        shutil.copytree(SAMPLES / "trainer/out/checkpoint-1", tmp_path / f"checkpoint-{step}")
    (tmp_path / "logs").mkdir()
    return tmp_path


def test_lists_steps_by_number_and_names_the_newest(run):
    (run / "checkpoint-20/eval_results.json").write_text("{}")
    outcome = shardcheck("inspect", run)
    assert list(steps_of(outcome).items()) == [(f"checkpoint-{n}", None) for n in (5, 20, 100)]
    assert (outcome.code, outcome.report["newest_whole"]) == (0, "checkpoint-100")
    assert f"newest whole   {run}/checkpoint-100" in outcome.stdout


def cut(path):
    path.write_bytes(path.read_bytes()[:-9])


DAMAGE = {
    "model.safetensors: it is cut short": lambda step: cut(step / "model.safetensors"),
    "optimizer.pt: it is cut short": lambda step: cut(step / "optimizer.pt"),
    "trainer_state.json: it is cut short": lambda step: cut(step / "trainer_state.json"),
    "scheduler.pt: it is empty": lambda step: (step / "scheduler.pt").write_text(""),
    "lacks 'rng_state.pth'": lambda step: (step / "rng_state.pth").unlink(),
    "lacks the tensor": lambda step: write_arrays(step / "model.safetensors", {"w": np.ones(1)}),
    "holds no checkpoint": lambda step: [path.unlink() for path in step.iterdir()],
}


@pytest.mark.parametrize("problem", DAMAGE)
def test_a_step_that_is_not_whole(run, problem):
    DAMAGE[problem](run / "checkpoint-100")
    outcome = shardcheck("inspect", run)
    assert outcome.only_finding()["keys"] == ["checkpoint-100"]
    assert problem in steps_of(outcome)["checkpoint-100"]
    assert outcome.report["newest_whole"] == "checkpoint-20"


def test_files_that_are_named_after_their_step(run):
    for step in 5, 20, 100:
        (run / f"checkpoint-{step}/optimizer.pt").rename(run / f"checkpoint-{step}/opt_{step}.pt")
    assert shardcheck("inspect", run).code == 0
    (run / "checkpoint-100/opt_100.pt").unlink()
    assert shardcheck("inspect", run).report["newest_whole"] == "checkpoint-20"


def test_an_export_of_one_step_is_not_owed_by_the_next(run):
    shutil.rmtree(run / "checkpoint-5")
    shutil.copytree(SAMPLES / "hf-safetensors-index/model", run / "checkpoint-20/hf")
    (run / "checkpoint-20/notes.txt").write_text("good")
    assert shardcheck("inspect", run).code == 0


def test_a_step_whose_tensor_has_shrunk_in_a_subfolder_of_the_run(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    for step, rows in (1, 4), (2, 0):
        write_arrays(tmp_path / f"checkpoints/step-{step}.safetensors", {"w": np.ones((rows, 4))})
    assert "fewer values" in shardcheck("inspect", tmp_path).only_finding()["message"]


def test_a_trainers_steps_with_deepspeeds_state(run):
    for step in 5, 20, 100:
        state = run / f"checkpoint-{step}/global_step{step}"
        shutil.copytree(SAMPLES / "deepspeed-zero2-w3/ckpt/global_step2", state)
        state.with_name("latest").write_text(state.name)
    assert shardcheck("inspect", run).code == 0
    max(state.glob("*optim_states.pt")).unlink()
    assert "rank_2" in shardcheck("inspect", run).only_finding()["message"]


def test_torchtunes_epochs_with_their_adapters(tmp_path):
    for epoch in range(3):
        for name in "hf_model_0001", "hf_model_0002", "adapter":
            write_arrays(tmp_path / f"{name}_{epoch}.pt", {name: np.ones(2)})
    outcome = shardcheck("inspect", tmp_path)
    assert (outcome.code, outcome.report["newest_whole"]) == (0, "hf_model_*_2.pt")
    (tmp_path / "hf_model_0002_2.pt").unlink()
    outcome = shardcheck("inspect", tmp_path)
    assert (outcome.code, outcome.report["newest_whole"]) == (1, "hf_model_*_1.pt")


def test_most_steps_may_have_lost_the_same_file(run):
    for step in 20, 100:
        (run / f"checkpoint-{step}/optimizer.pt").unlink()
    assert shardcheck("inspect", run).report["newest_whole"] == "checkpoint-5"


def test_a_change_of_world_size_is_no_damage(tmp_path):
    for step, world in (1, 3), (2, 3), (3, 2):
        shutil.copytree(
            SAMPLES / f"deepspeed-zero3-w{world}/ckpt/global_step2", tmp_path / f"s{step}"
        )
    outcome = shardcheck("inspect", tmp_path)
    assert (outcome.code, outcome.report["newest_whole"]) == (0, "s3")


def test_steps_that_are_files(tmp_path):
    for name in "epoch=9-step=90.ckpt", "epoch=10-step=100.ckpt", "last.ckpt":
        shutil.copyfile(SAMPLES / "lightning/last.ckpt", tmp_path / name)
    assert shardcheck("inspect", tmp_path).report["newest_whole"] == "epoch=10-step=100.ckpt"
    cut(tmp_path / "epoch=10-step=100.ckpt")
    assert shardcheck("inspect", tmp_path).report["newest_whole"] == "epoch=9-step=90.ckpt"


def test_a_run_whose_tracker_names_a_broken_step_still_lists_the_others(tmp_path):
    folder = shutil.copytree(SAMPLES / "megatron-dist/ckpt", tmp_path / "run")
    newer = shutil.copytree(folder / "iter_0000002", folder / "iter_0000004")
    (newer / "metadata.json").unlink()
    for tracked, code in ("2", 1), ("4", 2):
        (folder / "latest_checkpointed_iteration.txt").write_text(tracked)
        outcome = shardcheck("inspect", folder)
        assert (outcome.code, outcome.report["newest_whole"]) == (code, "iter_0000002")
        assert "did not finish" in outcome.stdout
