"""One decision of a trained policy, as a function of tensors that keeps nothing to itself."""

from collections.abc import Mapping

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space
from torch import Generator, Tensor, nn

from pacecar.agent import Agent
from pacecar.algorithms import weights
from pacecar.algorithms.acer import ACERPolicy
from pacecar.algorithms.base import Policy
from pacecar.algorithms.distributions import Categorical, Gaussian, MultiCategorical
from pacecar.algorithms.dpg import Critic, DPGSettings
from pacecar.algorithms.stochastic import ActorCritic
from pacecar.core.settings import Settings
from pacecar.core.spaces import Spaces


class Network(nn.Module):
    """Observations and actions are those of `Agent.make_env()`, with a batch axis in front."""

    def __init__(
        self, policy: Policy, settings: Settings, spaces: Spaces, actions: Space[object]
    ) -> None:
        super().__init__()
        self.policy, self.spaces, self.own_action = policy, spaces, _OwnAction(actions)
        deterministic = isinstance(settings, DPGSettings)
        self.critic = Critic(policy.torso.width, settings, spaces) if deterministic else None  # type: ignore[arg-type]
        self.eval()

    @classmethod
    def of(cls, agent: Agent, actions: Space[object]) -> "Network":
        with torch.random.fork_rng(devices=[]):
            network = cls(agent.policy, agent.settings, agent.spaces, actions)
        if network.critic:
            network.critic.load_state_dict(_under("critics.0.", agent.checkpoint.training))
        return network

    def start(self, games: int) -> tuple[Tensor, Tensor]:
        """The state and the previous action with which games begin."""
        state = torch.zeros(games, *self.policy.torso.state_shape)
        return state, torch.from_numpy(self.spaces.no_action(games))

    def forward(
        self,
        observation: Tensor,
        state: Tensor,
        previous_action: Tensor,
        generator: Generator | None = None,
    ) -> dict[str, Tensor]:
        """Without a generator the action is the most likely one."""
        stack = observation.unsqueeze(1) if self.spaces.stack == 1 else observation
        features, state = self.policy.torso(stack, state)
        choice = self.policy.decide(features, previous_action, generator)["action"]
        return {
            "action": self.own_action(choice),
            "next_state": state,
            "next_previous_action": choice,
            **self._estimates(features, previous_action, choice),
        }

    def _estimates(self, features: Tensor, previous: Tensor, choice: Tensor) -> dict[str, Tensor]:
        """The value and the distribution, as far as the policy has them."""
        policy = self.policy
        if self.critic:
            return {"value": self.critic(features, choice)}
        if not isinstance(policy, ActorCritic):
            return {}
        match policy.actions(features, previous):
            case Categorical(log_probs) if isinstance(policy, ACERPolicy):
                value = (log_probs.exp() * policy.values(features)).sum(-1)
                return {"value": value, "log_probs": log_probs}
            case Categorical(log_probs):
                distribution = {"log_probs": log_probs}
            case MultiCategorical(parts):
                distribution = {"log_probs": torch.cat([part.log_probs for part in parts], -1)}
            case Gaussian(mean, log_std):
                distribution = {"std": self.own_action.spread(log_std.exp().expand_as(mean))}
            case _:
                distribution = {}
        return {"value": policy.value(features), **distribution}


class _OwnAction(nn.Module):
    """`preprocessing.standard_actions` in tensors, so that it is exported with the policy."""

    offset: Tensor
    scale: Tensor
    bounds: Tensor | None

    def __init__(self, space: Space[object]) -> None:
        super().__init__()
        offset: np.ndarray
        bounds = None
        if isinstance(space, Box):
            low, high = space.low.astype(np.float32), space.high.astype(np.float32)
            bounds = torch.tensor(np.array([low, high]))
            bounded = space.is_bounded()
            offset = low / 2 + high / 2 if bounded else np.zeros_like(low)
            scale = high / 2 - low / 2 if bounded else np.ones_like(low)
        else:
            assert isinstance(space, Discrete | MultiDiscrete)
            offset = np.array(space.start, space.dtype)
            scale = np.ones_like(offset)
        self.register_buffer("offset", torch.tensor(offset), persistent=False)
        self.register_buffer("scale", torch.tensor(scale), persistent=False)
        self.register_buffer("bounds", bounds, persistent=False)

    def forward(self, choice: Tensor) -> Tensor:
        action = (self.offset + self.spread(choice)).to(self.offset.dtype)
        return action if self.bounds is None else action.clamp(self.bounds[0], self.bounds[1])

    def spread(self, choice: Tensor) -> Tensor:
        return self.scale * choice.reshape(-1, *self.scale.shape)


def _under(prefix: str, packed: bytes) -> Mapping[str, Tensor]:
    tensors = weights.unpack(packed).items()
    return {name.removeprefix(prefix): each for name, each in tensors if name.startswith(prefix)}
