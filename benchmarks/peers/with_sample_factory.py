"""Sample Factory on the Enduro workloads of throughput.py."""

import tempfile

import gymnasium
import timing
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.algo.utils.misc import LEARNER_ENV_STEPS
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.envs.env_wrappers import NumpyObsWrapper
from sample_factory.train import make_runner
from sf_examples.atari.atari_params import atari_override_defaults

WORKLOADS = {  # environments, and how the work differs from its Atari defaults
    "ppo": (8, {}),
    "a3c": (32, {"rollout": 32, "num_epochs": 1}),
}
VARIANTS = {
    "asynchronous": {"num_workers": 2, "async_rl": True},
    "batched": {"num_workers": 2, "async_rl": True, "batched_sampling": True},
    "serial": {"num_workers": 1, "serial_mode": True, "batched_sampling": True},
}


def enduro(*_, **__):
    """Gymnasium's preprocessing, on grey screens; Sample Factory's example resizes RGB ones."""
    env = gymnasium.make("ALE/Enduro-v5", frameskip=1, obs_type="grayscale")
    env = gymnasium.wrappers.AtariPreprocessing(env)
    return NumpyObsWrapper(gymnasium.wrappers.FrameStack(env, 4))


class Timer(AlgoObserver):
    def __init__(self, updates):
        self.updates = updates

    def on_init(self, runner):
        runner.policy_msg_handlers[LEARNER_ENV_STEPS].append(self.note)

    def note(self, runner, message, policy):
        steps = message[LEARNER_ENV_STEPS]  # the learner also reports 0, when it starts
        if steps and not runner.stopped and self.updates.note(steps):
            runner.cfg.train_for_env_steps = 0


if __name__ == "__main__":
    given = timing.arguments(WORKLOADS, VARIANTS)
    (envs, work), variant = WORKLOADS[given.workload], VARIANTS[given.variant]
    register_env("enduro", enduro)
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "env": "enduro",
            "device": "cpu",
            "train_dir": folder,
            "num_envs_per_worker": envs // variant["num_workers"],
            "summaries_use_frameskip": False,  # count steps, not frames
            "normalize_input": False,  # work that the others do not do
            "decorrelate_envs_on_one_worker": False,
        }
        options = [f"--{name}={value}" for name, value in (settings | work | variant).items()]
        parser, _ = parse_sf_args(options)
        atari_override_defaults("enduro", parser)
        _, runner = make_runner(parse_full_cfg(parser, options))
        updates = timing.Updates(given.seconds)
        runner.register_observer(Timer(updates))
        runner.init()
        runner.run()
    updates.report("sample_factory")
