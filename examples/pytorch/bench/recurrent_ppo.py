"""Trains sb3-contrib's RecurrentPPO on CartPole without velocities, with PyTorch's LSTM and with ours.

It needs `pip install sb3-contrib`, and runs on one thread.
"""

import argparse
import statistics
import time
from typing import Any

import gymnasium
import torch
from sb3_contrib import RecurrentPPO
from sb3_contrib.ppo_recurrent import MlpLstmPolicy
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor

import trainkern_torch

State = tuple[Tensor, Tensor]


class TrainkernPolicy(MlpLstmPolicy):
    """One call with `resets` takes the place of MlpLstmPolicy's loop over steps."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in "lstm_actor", "lstm_critic":
            old = getattr(self, name)
            new = trainkern_torch.LSTM(old.input_size, old.hidden_size, old.num_layers, device="meta")
            new.load_state_dict(old.state_dict(keep_vars=True), assign=True)  # the optimizer holds these
            setattr(self, name, new)

    @staticmethod
    def _process_sequence(
        features: Tensor, state: State, episode_starts: Tensor, lstm: trainkern_torch.LSTM
    ) -> tuple[Tensor, State]:
        batch = state[0].shape[1]
        x = features.reshape(batch, -1, lstm.input_size).transpose(0, 1)
        y, state = lstm(x, state, resets=episode_starts.reshape(batch, -1).t())
        return y.transpose(0, 1).flatten(0, 1), state


def cart_pole_without_velocities() -> gymnasium.Env:
    env = gymnasium.make("CartPole-v1")
    space = env.observation_space
    positions = gymnasium.spaces.Box(space.low[::2], space.high[::2])
    return gymnasium.wrappers.TransformObservation(env, lambda observation: observation[::2], positions)


def train(policy: type[MlpLstmPolicy], seed: int, steps: int) -> tuple[float, float]:
    """Returns the mean reward of 16 episodes afterwards, of at most 500, and the CPU seconds of training."""
    env = VecNormalize(make_vec_env(cart_pole_without_velocities, n_envs=8, seed=seed), gamma=0.98)
    model = RecurrentPPO(
        policy,
        env,
        learning_rate=lambda remaining: 1e-3 * max(remaining, 0),
        clip_range=lambda remaining: 0.2 * max(remaining, 0),
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        policy_kwargs={
            "lstm_hidden_size": 64,
            "net_arch": [64],
            "activation_fn": torch.nn.ReLU,
            "ortho_init": False,
        },
        seed=seed,
        device="cpu",
    )
    start = time.process_time()
    model.learn(steps)
    seconds = time.process_time() - start
    env.training = False
    return float(evaluate_policy(model, env, n_eval_episodes=16)[0]), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000, help="of the environments, in each run")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    policies = {"torch.nn": MlpLstmPolicy, "trainkern_torch": TrainkernPolicy}
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in policies}
    for seed in arguments.seeds:
        for name, policy in policies.items():
            reward, seconds = train(policy, seed, arguments.steps)
            runs[name].append((reward, seconds))
            print(f"seed {seed}, {name}: reward {reward:.0f} after {seconds:.1f} CPU seconds", flush=True)
    for name, results in runs.items():
        reward, seconds = map(statistics.mean, zip(*results, strict=True))
        print(f"mean, {name}: reward {reward:.0f} after {seconds:.1f} CPU seconds")


if __name__ == "__main__":
    main()
