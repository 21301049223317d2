"""A trained policy as an RLlib module. Exports name this class, so it must stay where it is."""

import dataclasses
from typing import Any

import torch
from pydantic import TypeAdapter
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule

from pacecar import algorithms
from pacecar.agent import Agent
from pacecar.core.spaces import Spaces
from pacecar.study.network import Network


class PolicyModule(TorchRLModule):
    """For playing, not for training: inference is greedy, and exploration samples.

    It chooses the action itself, since the next step needs to know it. So it always has a state,
    which is that action and any LSTM's memory, and its batches have a time axis.
    """

    @classmethod
    def of(cls, agent: Agent) -> "PolicyModule":
        config = {
            "settings": agent.settings.model_dump(mode="json"),
            "spaces": dataclasses.asdict(agent.spaces),
            "max_seq_len": 1,
        }
        with agent.make_env() as env, torch.random.fork_rng(devices=[]):
            module = cls(
                observation_space=env.observation_space,
                action_space=env.action_space,
                model_config=config,
                inference_only=True,
            )
            module.network.load_state_dict(Network.of(agent, env.action_space).state_dict())
        return module

    def setup(self) -> None:
        config: Any = self.model_config
        kind = algorithms.find(config["settings"]["algorithm"])
        settings = kind.settings_type.model_validate(config["settings"])
        spaces = TypeAdapter(Spaces).validate_python(config["spaces"])
        assert self.action_space is not None
        self.network = Network(
            kind.policy_type(settings, spaces), settings, spaces, self.action_space
        )

    def get_initial_state(self) -> dict[str, Any]:
        state, previous = self.network.start(1)
        return {"lstm": state[0].numpy(), "previous_action": previous[0].numpy()}

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._play(batch, None)

    def _forward_exploration(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return self._play(batch, torch.default_generator)

    @torch.no_grad()
    def _play(self, batch: dict[str, Any], generator: torch.Generator | None) -> dict[str, Any]:
        state, previous = (batch[Columns.STATE_IN][key] for key in ("lstm", "previous_action"))
        actions = []
        for observation in batch[Columns.OBS].unbind(1):
            step = self.network(observation, state, previous, generator)
            state, previous = step["next_state"], step["next_previous_action"]
            actions.append(step["action"])
        return {
            Columns.ACTIONS: torch.stack(actions, 1),
            Columns.STATE_OUT: {"lstm": state, "previous_action": previous},
        }
