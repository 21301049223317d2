"""The Python API in a real Jupyter kernel, where all is defined in `__main__`."""

import pytest
from jupyter_client.manager import run_kernel

CELLS = [
    """
import gymnasium as gym, numpy as np, ray, pacecar

class Steady(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)
    def reset(self, seed=None, options=None): return np.ones(1, np.float32), {}
    def step(self, action): return np.ones(1, np.float32), 3.0, False, False, {}

gym.register("Steady-v0", "__main__:Steady", max_episode_steps=4)
small = {"env": "Steady-v0", "steps": 256, "actors": 1, "shards": 1, "rollout": 8}
""",
    """
first = pacecar.train("ppo", **small)
assert first.summary["score"] == 12 and not ray.is_initialized()
assert any(first.path.glob("tensorboard/events.out.tfevents.*"))
""",
    """
from pacecar.cluster.local_ray import local_ray

with local_ray(workers=1, gpus=0):  # as if the program had started a Ray of its own
    second = pacecar.train("a3c", **small)
    best = pacecar.sweep("ppo", **small, lr={"grid": [0.001]}, games=1)
    assert ray.get(ray.remote(lambda: 7).remote()) == 7
assert "lr: 0.001" in best.read_text()
""",
    """
assert pacecar.load(second).evaluate(2).scores == [12, 12]
assert "Steady-v0" in pacecar.report(first, second).read_text()
""",
]


@pytest.mark.system
def test_a_notebook_trains_twice_and_sweeps_also_in_its_own_ray():
    with run_kernel(kernel_name="python3") as kernel:
        for cell in CELLS:
            reply = kernel.execute_interactive(cell, timeout=240)["content"]
            assert reply["status"] == "ok", reply.get("evalue")
