"""Action distributions, PPO's loss and GAE against their definitions."""

import numpy as np
import pytest
from scipy import special, stats

from fastac.kernels.neural.advantages import accumulate_advantages
from fastac.kernels.neural.distributions import ActionScores, Distribution, compute_scores
from fastac.kernels.neural.losses import compute_ppo_gradients

ROW_COUNT, STRIDE = 40, 16
CASES = [((3,), False), ((2, 5, 1), False), ((4, 3), True), ((0, 0), False)]


class Batch:
    def __init__(self, counts, has_masks):
        rng = np.random.default_rng(0)
        self.counts, self.output_size = counts, sum(counts) or 2 * len(counts)
        self.outputs = np.zeros((ROW_COUNT, STRIDE), np.float32)
        self.outputs[:, : self.output_size] = rng.normal(size=(ROW_COUNT, self.output_size))
        self.rows = rng.permutation(ROW_COUNT)
        self.masks = rng.random((ROW_COUNT, sum(counts))) < (0.5 if has_masks else 1)
        self.actions = np.float32(rng.normal(size=(ROW_COUNT, len(counts))))
        if all(counts):
            actions = rng.integers(counts, size=self.actions.shape)
            np.put_along_axis(self.masks, actions + np.cumsum(counts) - counts, True, axis=1)
            self.actions[:] = actions
        distribution = Distribution(np.array(counts), STRIDE, has_masks * sum(counts), np.zeros(5))
        gradients = np.zeros((3, ROW_COUNT * STRIDE), np.float32)
        self.scores = ActionScores(np.zeros(ROW_COUNT), np.zeros(ROW_COUNT), *gradients)
        compute_scores(
            distribution, self.outputs.ravel(), self.actions.ravel(), np.uint8(self.masks).ravel(),
            self.rows, self.scores,
        )  # fmt: skip

    def evaluate_reference(self, outputs):
        """Return each row's log-probability, entropy and log barrier."""
        actions, size = self.actions[self.rows], len(self.counts)
        if not any(self.counts):
            normal = stats.norm(outputs[:, :size], np.exp(outputs[:, size : 2 * size]))
            return np.sum([normal.logpdf(actions), normal.entropy(), 0 * actions], axis=2)
        logits = np.where(self.masks[self.rows], outputs[:, : self.output_size], -np.inf)
        result = np.zeros((3, ROW_COUNT))
        for factor, part in enumerate(np.split(logits, np.cumsum(self.counts)[:-1], axis=1)):
            probabilities = special.softmax(part, axis=1)
            result[0] += np.log(probabilities[np.arange(ROW_COUNT), actions[:, factor].astype(int)])
            result[1] += stats.entropy(probabilities, axis=1)
            result[2] += special.log_softmax(part, axis=1).mean(axis=1, where=part > -np.inf)
        return result

    def differentiate(self, function):
        """Return the derivatives [..., row, output] of a function with one value for each row."""
        outputs = self.outputs.astype(float)
        steps = 1e-6 * np.eye(STRIDE)
        columns = [(function(outputs + step) - function(outputs - step)) / 2e-6 for step in steps]
        return np.stack(columns, axis=-1)


@pytest.mark.parametrize("case", CASES)
def test_scores_match_finite_differences(case):
    batch = Batch(*case)
    expected = batch.evaluate_reference(batch.outputs.astype(float))
    np.testing.assert_allclose(batch.scores[:2], expected[:2], rtol=1e-5, atol=1e-6)
    gradients = np.reshape(batch.scores[2:], (3, ROW_COUNT, STRIDE))
    expected = batch.differentiate(batch.evaluate_reference)
    np.testing.assert_allclose(gradients, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_ppo_gradient_matches_finite_differences(case):
    batch, rng = Batch(*case), np.random.default_rng(1)
    advantages, old = rng.normal(3, 2, ROW_COUNT), np.zeros(ROW_COUNT)
    old[batch.rows] = batch.scores.log_probabilities + rng.normal(0, 0.3, ROW_COUNT)
    standardized = stats.zscore(advantages[batch.rows])

    def compute_losses(outputs):
        log_probabilities, entropies, barriers = batch.evaluate_reference(outputs)
        ratios = np.exp(log_probabilities - old[batch.rows])
        surrogate = np.minimum(ratios * standardized, ratios.clip(0.8, 1.2) * standardized)
        return -(surrogate + 0.05 * entropies + 0.03 * barriers) / ROW_COUNT

    out = np.zeros((ROW_COUNT, STRIDE), np.float32)
    arguments = old, advantages, batch.rows, 0.2, 0.05, 0.03, STRIDE, out.ravel()
    entropy, _ = compute_ppo_gradients(batch.scores, *arguments)
    np.testing.assert_allclose(out, batch.differentiate(compute_losses), rtol=1e-4, atol=1e-7)
    assert entropy == pytest.approx(batch.scores.entropies.mean())


def test_advantages_sum_td_errors_within_each_episode():
    rng = np.random.default_rng(0)
    td_errors, is_first = rng.normal(size=(12, 3)), rng.random((13, 3)) < 0.25
    episodes, actual = is_first[:12].cumsum(axis=0), np.zeros((12, 3))
    accumulate_advantages(td_errors.ravel(), np.uint8(is_first).ravel(), 3, 0.9, actual.ravel())
    for step, env in np.ndindex(actual.shape):
        later = td_errors[step:, env][episodes[step:, env] == episodes[step, env]]
        assert actual[step, env] == pytest.approx(later @ 0.9 ** np.arange(len(later)))
