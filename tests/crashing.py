"""A command that does little but save, killed at random moments of that, and resumed each time."""

import multiprocessing
import time
from random import Random

import numpy as np

import pacecar
from pacecar.cluster import driver

_SETTINGS = {
    "env": "CartPole-v1",
    "steps": "1B",
    "envs": 2,
    "rollout": 16,
    "replay_size": 2000,
    "replay_start": 0,
    "replay_ratio": 1,
    "head_hidden": [256, 256],
    "checkpoint_every": 1e-9,
    "keep_checkpoints": 1,
}


def kill_while_saving(folder, kills, seed):
    """Returns how many of the kills left a summary or a checkpoint half written or half removed."""
    context, random, run = (
        multiprocessing.get_context("forkserver"),
        Random(seed),
        pacecar.Run(folder),
    )
    context.set_forkserver_preload(["pacecar.api"])
    partials = [run.path / name for name in (".summary.json.partial", "checkpoints/.partial")]
    saved = halves = 0
    for _ in range(kills):
        command = context.Process(target=_save_for_ever, args=[folder])
        command.start()
        while not run.has_begun or run.summary["steps"] < saved + 100:
            assert command.is_alive(), "the folder did not resume"
            time.sleep(0.01)
        time.sleep(random.uniform(0, 0.1))
        while not any(partial.exists() for partial in partials):
            assert command.is_alive()
        time.sleep(random.uniform(0, 0.003))
        command.kill()
        command.join()
        halves += any(partial.exists() for partial in partials)
        assert saved < run.checkpoints.load().manifest.steps <= run.summary["steps"]
        saved = run.summary["steps"]

    summary = pacecar.resume(run, steps=saved + 1, quiet=True).summary
    assert summary["ledger"]["balanced"]
    assert summary["ledger"]["replay"]["held"] > 32
    assert (np.diff([game["step"] for game in run.episodes]) >= 0).all()
    return halves


def _save_for_ever(folder):
    driver._TICK_SECONDS = driver._WRITE_SECONDS = 0.01  # replay is saved as often as can be
    pacecar.train("acer", out=folder, or_resume=True, serial=True, quiet=True, **_SETTINGS)
