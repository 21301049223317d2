"""A policy and its memory of several games: frames, recurrent state and previous actions."""

import numpy as np
import torch

from pacecar.algorithms.base import Policy
from pacecar.core.spaces import Spaces


class Player:
    def __init__(self, policy: Policy, spaces: Spaces, games: int, seed: int | None) -> None:
        """Without a seed the player is greedy."""
        self._policy, self._spaces = policy.eval(), spaces
        self._generator = None if seed is None else torch.Generator().manual_seed(seed)
        self.state = np.zeros((games, *policy.torso.state_shape), np.float32)
        self.previous_action = spaces.no_action(games)

    def decide(self, observations: np.ndarray) -> dict[str, np.ndarray]:
        """The policy's decision in each game, which becomes the previous action."""
        with torch.inference_mode():
            features, state = self._policy.torso(
                torch.from_numpy(observations), torch.from_numpy(self.state)
            )
            previous = torch.from_numpy(self.previous_action)
            tensors = self._policy.decide(features, previous, self._generator)
        decision = {name: tensor.numpy() for name, tensor in tensors.items()}
        self.state, self.previous_action = state.numpy().copy(), decision["action"].copy()
        return decision

    def forget(self, which: np.ndarray) -> None:
        """New games start wherever the mask says."""
        self.state[which] = 0
        self.previous_action[which] = self._spaces.no_action(1)

    def keep(self, which: np.ndarray) -> None:
        """Play on only where the mask says."""
        self.state, self.previous_action = self.state[which], self.previous_action[which]
