"""Losses and gradients against their equations, on generated inputs and on real batches."""

import math

import numpy as np
import pytest
import torch
from helpers import build, noise, played
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions, nn
from torch.testing import assert_close

from pacecar.algorithms import losses
from pacecar.algorithms.distributions import Categorical, Gaussian, MultiCategorical
from pacecar.algorithms.layers import Moments, ValueHead
from pacecar.algorithms.optimizers import Optimizer, Trail, frozen_copy
from pacecar.core.settings import Settings

seeds = st.integers(0, 2**31)


def normal(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def nudge(module, size=0.05):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += size * torch.randn_like(parameter)


@given(seeds, st.floats(0.01, 0.9))
def test_clipped_surrogate(seed, clip):
    log_ratio, advantage = normal(seed, 2, 20)
    terms = [
        min(r * a, min(max(r, 1 - clip), 1 + clip) * a)
        for r, a in zip(log_ratio.exp().tolist(), advantage.tolist(), strict=True)
    ]
    assert losses.clipped_surrogate(log_ratio.exp(), advantage, clip) == pytest.approx(
        -np.mean(terms)
    )


def test_ppo_loss_and_diagnostics():
    ppo = build("ppo", **noise("ppo"), rollout=8, entropy_weight=0.3, value_weight=0.7)
    (batch,) = played(ppo)
    batch = batch.adding(advantage=torch.randn(8, 8), target=torch.randn(8, 8))
    nudge(ppo)
    loss, metrics = ppo.loss(batch)

    features = ppo.policy.torso.unroll(batch).features
    pi = distributions.Categorical(logits=ppo.policy.actions.logits(features))
    ratio = (pi.log_prob(batch["action"]) - batch["log_prob"]).exp()
    a = (batch["advantage"] - batch["advantage"].mean()) / batch["advantage"].std(correction=0)
    surrogate = torch.min(ratio * a, ratio.clip(0.8, 1.2) * a).mean()
    squared_error = ((ppo.policy.value(features) - batch["target"]) ** 2).mean()
    assert_close(loss, -surrogate + 0.7 * squared_error - 0.3 * pi.entropy().mean())
    assert_close(metrics["kl"], (ratio - 1 - ratio.log()).mean())
    assert 0 < metrics["clip_fraction"] == ((ratio < 0.8) | (ratio > 1.2)).float().mean() < 1


def test_explained_variance():
    target = torch.tensor([1.0, 2, 3, 6])
    assert losses.explained_variance(target + 5, target) == 1
    assert losses.explained_variance(torch.zeros(4), target) == 0
    assert losses.explained_variance(target / 2, target) == 0.75


@given(seeds, st.sampled_from([0.2, 1, 10]))
def test_acer_truncation_and_correction_sum_to_the_full_gradient(seed, c):
    logits, behaviour, q = normal(seed, 3, 4)
    logits.requires_grad_()
    f, mu, actions = logits.softmax(0), behaviour.softmax(0), torch.arange(4)
    rows = [each.detach().expand(4, 4) for each in (f, mu, q)]
    expectation = mu @ losses.acer_gradient(*rows, actions, q, c)
    (ours,) = torch.autograd.grad(f, logits, expectation, retain_graph=True)

    weighted = (mu * (f / mu) * (q - f @ q)).detach() @ f.log()
    assert_close(ours, torch.autograd.grad(weighted, logits)[0], atol=1e-3, rtol=1e-3)


@given(seeds, st.sampled_from([0.2, 1, 10]), st.integers(0, 3))
def test_acer_gradient_of_one_step(seed, c, action):
    logits, behaviour, q, (q_retrace, *_) = normal(seed, 4, 4)
    f, mu = logits.softmax(0).requires_grad_(), behaviour.softmax(0)
    p = f.detach()
    rho, v = p / mu, p @ q
    objective = min(c, rho[action]) * f[action].log() * (q_retrace - v) + sum(
        p[a] * max(0, 1 - c / rho[a]) * f[a].log() * (q[a] - v) for a in range(4)
    )
    ours = losses.acer_gradient(p, mu, q, torch.tensor(action), q_retrace, c)
    assert_close(ours, torch.autograd.grad(objective, f)[0], atol=1e-3, rtol=1e-3)


@given(seeds, st.floats(0, 2))
def test_trust_region_step_is_the_nearest_that_meets_its_constraint(seed, delta):
    g, logits, average = normal(seed, 3, 30, 4)
    f, f_average = logits.softmax(-1).requires_grad_(), average.softmax(-1)
    (k,) = torch.autograd.grad((f_average * (f_average / f).log()).sum(), f)
    z = losses.trust_region(g, f.detach(), f_average, delta)

    before, after = (k * g).sum(-1), (k * z).sum(-1)
    assert_close(after, before.clamp(max=delta), atol=0.02, rtol=0)
    assert_close((z - g).norm(dim=-1), (before - delta).relu() / k.norm(dim=-1), atol=1e-3, rtol=0)


def test_acer_loss_descends_the_published_objective():
    acer = build(
        "acer", **noise("acer"), rollout=6, trust_region=None, truncation=1.1, entropy_weight=0.01
    )
    (batch,) = played(acer)
    nudge(acer)
    loss, target, _ = acer.loss(batch)

    features, taken = acer.policy.torso.unroll(batch).features, batch["action"][..., None]
    log_f, q = acer.policy.actions.logits(features).log_softmax(-1), acer.policy.values(features)
    f = log_f.exp().detach()
    rho, v = f / batch["probabilities"], (f * q).sum(-1, keepdim=True).detach()
    truncated = (rho.clamp(max=1.1) * log_f * (target[..., None] - v)).gather(-1, taken).mean()
    correction = (f * (1 - 1.1 / rho).relu() * log_f * (q.detach() - v)).sum(-1).mean()
    entropy = -(log_f.exp() * log_f).sum(-1).mean()
    error = (q.gather(-1, taken)[..., 0] - target).square().mean()
    literal = -truncated - correction - 0.01 * entropy + 0.5 * error

    parameters = list(acer.policy.parameters())
    gradients = [torch.autograd.grad(each, parameters) for each in (loss, literal)]
    assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_dpg_actor_gradient_matches_finite_differences():
    dpg = build("dpg", **noise("dpg"), head_hidden=[6], saturation_weight=0).double()
    nudge(dpg, 0.3)
    features, parameters = normal(0, 16, 3), list(dpg.policy.actor.parameters())
    gradients = torch.autograd.grad(dpg.actor_loss(features), parameters)

    def q():
        action = dpg.policy.decide(features, None, None)["action"]
        return dpg.critics[0](features, action).mean().item()

    for parameter, gradient in zip(parameters, gradients, strict=True):
        for i in np.ndindex(parameter.shape):
            parameter.data[i] += 1e-6
            above = q()
            parameter.data[i] -= 2e-6
            assert -gradient[i] == pytest.approx((above - q()) / 2e-6, abs=1e-6)
            parameter.data[i] += 1e-6


@pytest.mark.parametrize("twins", [False, True])
def test_dpg_targets_bootstrap_from_the_target_networks(twins):
    dpg = build("dpg", **noise("dpg"), rollout=8, n_step=3, gamma=0.9, twin_critics=twins)
    (batch,) = played(dpg)
    nudge(dpg.target_policy), nudge(dpg.target_critics)
    targets = dpg.targets(dpg.transitions(batch)).view(8, 8)

    for b, t in np.ndindex(8, 8):
        expected = 0
        for k in range(t, min(t + 3, 8)):
            expected += 0.9 ** (k - t) * batch["reward"][b, k]
            if not batch.continues[b, k]:
                break
        if not batch["terminated"][b, k]:
            features = dpg.target_policy.torso.encoder(batch.observe(batch["next_stacks"][b, k]))
            action = dpg.target_policy.actor(features).tanh()
            expected += 0.9 ** (k + 1 - t) * min(q(features, action) for q in dpg.target_critics)[0]
        assert_close(targets[b, t], expected)


def test_dpg_delays_its_actor_and_explores_differently_in_each_actor():
    dpg = build("dpg", **noise("dpg"), actor_delay=4, minibatch=16, hold_chance=[0, 0])
    (batch,) = played(dpg)
    outcome = dpg.learn(batch, batch.adding(weight=torch.ones_like(batch["reward"])))
    assert [each.steps for each in dpg.optimizers] == [8, 2]
    assert outcome.priorities.shape == (len(batch),)

    def spread(rank):
        explore = dpg.explorer(rank, np.random.default_rng(0))
        return np.std([explore(np.zeros((8, 2)), np.zeros(8, bool)) for _ in range(50)])

    assert spread(1) > 1.1 * spread(0) > 0


@pytest.mark.parametrize("observations", ["vector", "grey"])
def test_a3c_forms_make_the_same_update_without_lag(observations):
    def weights(form):
        torch.manual_seed(0)
        settings = {"form": form, "rollout": 5, "optimizer": "rmsprop", "lr": 0.1}
        a3c = build("a3c", **noise("a3c", observations), **settings, entropy_target=None)
        a3c.learn(*played(a3c), None)
        assert a3c.optimizers[0].steps == 1
        return a3c.state_dict()

    assert_close(weights("gradients"), weights("trajectories"), atol=1e-5, rtol=1e-4)


def test_a_gradient_travels_in_half_the_bytes_unless_float32_is_asked_for():
    def step(precision):
        torch.manual_seed(0)
        settings = {"form": "gradients", "optimizer": "rmsprop", "lr": 1, "precision": precision}
        a3c = build("a3c", **noise("a3c"), **settings)
        before, (digest,) = nn.utils.parameters_to_vector(a3c.parameters()), played(a3c)
        a3c.learn(digest, None)
        return nn.utils.parameters_to_vector(a3c.parameters()) - before, digest["gradient"].nbytes

    (exact, whole), (rounded, half) = step("float32"), step("auto")
    assert whole == 2 * half
    assert exact.abs().max() > 1e-3
    assert_close(rounded, exact, atol=1e-6, rtol=2**-7)


def test_distributions_agree_with_torch():
    logits, generator = torch.randn(5, 4).log_softmax(-1), torch.Generator().manual_seed(0)
    mean, log_std = torch.randn(5, 2), torch.randn(2)
    independent = distributions.Independent
    pairs = [
        (Categorical(logits), distributions.Categorical(logits=logits)),
        (Gaussian(mean, log_std), independent(distributions.Normal(mean, log_std.exp()), 1)),
        (
            MultiCategorical([Categorical(logits), Categorical(logits.flip(0))]),
            independent(
                distributions.Categorical(logits=torch.stack([logits, logits.flip(0)], 1)), 1
            ),
        ),
    ]
    for ours, theirs in pairs:
        action = ours.sample(generator)
        assert_close(ours.log_prob(action), theirs.log_prob(action))
        assert_close(ours.entropy(), theirs.entropy())
        assert_close(ours.mode(), theirs.mode)

    draws = Categorical(logits[0].expand(40_000, 4)).sample(generator)
    assert_close(draws.bincount() / 40_000, logits[0].exp(), atol=0.01, rtol=0)


def test_moments_are_those_of_all_samples():
    samples, moments = 5 + 3 * torch.randn(6, 50, 2), Moments((2,), floor=0)
    for batch in samples + torch.arange(6.0)[:, None, None]:
        moments.update(batch)
    everything = (samples + torch.arange(6.0)[:, None, None]).flatten(0, 1)
    assert_close((moments.std, moments.mean), torch.std_mean(everything, 0, correction=0))


def test_values_take_on_the_scale_of_their_targets():
    head, features = ValueHead(4, [8], 3, adaptive=True), torch.randn(5, 4)
    before = head(features)
    head.adapt(torch.tensor([13.0, 27.0]))
    assert_close(head(features), 20 + 7 * before)


def test_rmsprop_is_tensorflows():
    x = nn.Parameter(torch.zeros(1))
    settings = Settings(algorithm="a3c", optimizer="rmsprop", max_grad_norm=100)
    Optimizer([x], settings, lr=0.1).descend(3 * x.sum())
    assert x.item() == pytest.approx(-0.1 * 3 / math.sqrt(0.99 * 1 + 0.01 * 9 + 1e-5))


def test_adam_with_clipping_equals_torchs():
    ours, theirs = (nn.Parameter(torch.ones(5)) for _ in range(2))
    optimizer = Optimizer([ours], Settings(algorithm="ppo", max_grad_norm=2), lr=0.1)
    reference = torch.optim.Adam([theirs], lr=0.1, eps=1e-5)
    for gradient in torch.randn(10, 5):
        theirs.grad = gradient.clone()
        assert_close(optimizer.apply([gradient]), nn.utils.clip_grad_norm_(theirs, 2))
        reference.step()
    assert_close(ours, theirs)


def test_fused_step_pairs_elements_whatever_their_layout():
    x = nn.Parameter(torch.zeros(2, 3, 4, 4).contiguous(memory_format=torch.channels_last))
    gradient = torch.randn(2, 3, 4, 4).sign()
    Optimizer([x], Settings(algorithm="ppo", max_grad_norm=100), lr=1).apply([gradient])
    assert_close(x.data, -gradient, atol=1e-4, rtol=0)


def test_soft_update():
    leader = nn.Linear(2, 2)
    follower = frozen_copy(leader)
    nudge(leader)
    expected = 0.1 * leader.weight + 0.9 * follower.weight
    Trail(follower, leader, 0.1)()
    assert_close(follower.weight, expected)
