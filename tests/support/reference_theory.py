"""Reference implementations of the theory's definitions, dense over every (s, z, a)."""

from itertools import product

import numpy as np
from scipy.optimize import minimize


def convert_to_dense(model):
    """p[s], T[s, a, s'], O[a, s', o], R[s, a] and O0[s, o] or None."""
    s, a, first = model.states, model.actions, model.first_observation
    return (
        model.start,
        model.transition.toarray().reshape(s, a, s),
        model.observation.toarray().reshape(a, s, -1),
        model.reward,
        None if first is None else first.toarray(),
    )


def create_random_problem(seed, stochastic=False):
    """Return the keywords of a small sparse Model, a memory u[z, a, o, z'] and a policy."""
    rng = np.random.default_rng(seed)
    s, a, o, z = rng.integers(2, 5), rng.integers(2, 4), rng.integers(1, 4), rng.integers(1, 4)

    def sample_distributions(*shape, zeros=0.4):
        weights = rng.random(shape)
        weights *= (rng.random(shape) > zeros) | (weights == weights.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    model = {
        "start": sample_distributions(s),
        "transition": sample_distributions(s, a, s),
        "observation": sample_distributions(a, s, o),
        "reward": rng.normal(size=(s, a)) * 5 - 2,
        "discount": rng.choice([0.3, 0.8, 0.95]),
        "first_observation": sample_distributions(s, o) if seed % 2 else None,
    }
    memory = sample_distributions(z, a + 1, o, z, zeros=0.5 if stochastic else 1)
    return model, memory, sample_distributions(z, a, zeros=0.4 * (seed % 3 == 0))


class Theory:
    """`memory[z, a, o, z']` starts from z = 0, and its last action precedes a first observation."""

    def __init__(self, model, memory, policy):
        p, self.T, self.O, reward, first = convert_to_dense(model)
        self.u, self.pi, self.gamma = memory[:, :-1], policy, model.discount
        s, z, a = self.shape = model.states, *policy.shape
        if first is None:
            self.first = np.einsum("s,z->sz", p, np.eye(z)[0])[:, None]
        else:
            self.first = np.einsum("s,so,oz->soz", p, first, memory[0, -1])
        self.p0 = self.first.sum(axis=1)
        steps = np.einsum("sat,ato,zaoy,yb->szatyb", self.T, self.O, self.u, policy)
        self.H = steps.reshape(s * z * a, -1)
        self.r = np.repeat(reward[:, None], z, axis=1).ravel()
        self.min_reward, self.span = reward.min(), np.ptp(reward) or 1
        inverse = np.linalg.inv(np.eye(len(self.r)) - self.gamma * self.H)
        start = (self.p0[:, :, None] * policy).ravel()
        self.q = inverse @ self.r
        self.J = start @ self.q
        self.w = (1 - self.gamma) * start @ inverse
        self.w[self.w < 1e-14] = 0
        self.d = self.w.reshape(self.shape).sum(axis=2)
        self.belief = self.d / np.where(self.d.sum(axis=0) > 0, self.d.sum(axis=0), 1)
        self.scaled_q = (self.q - self.min_reward / (1 - self.gamma)) / self.span

    def compute_norm(self, f):
        return np.sqrt(self.w @ f**2)

    def average_over_belief(self, f):
        """The average of f[(s, z, a)] under the approximate belief, copied to every state."""
        mean = np.einsum("sz,sza->za", self.belief, f.reshape(self.shape))
        return np.broadcast_to(mean, self.shape).ravel()

    def compute_advantage(self, f):
        f = f.reshape(self.shape)
        return (f - (f * self.pi).sum(axis=2, keepdims=True)).ravel()

    def build_one_hot(self, critic):
        """Features [(s, z, a), n]."""
        s, z, a = np.indices(self.shape).reshape(3, -1)
        inputs = {"asymmetric": s * self.shape[1] + z, "symmetric": z, "state": s}[critic]
        return np.eye((inputs.max() + 1) * self.shape[2])[inputs * self.shape[2] + a]

    def build_td_system(self, features, m, reward, gram=None):
        """The mean TD step is b - A β."""
        power = np.linalg.matrix_power
        target = sum(self.gamma**i * power(self.H, i) @ reward for i in range(m))
        weighted = features.T * self.w
        gram = weighted @ features if gram is None else gram
        return gram - self.gamma**m * weighted @ power(self.H, m) @ features, weighted @ target

    def solve_fixed_point(self, features, m, radius=None):
        """In the model's units, of a critic that is given scaled rewards."""
        A, b = self.build_td_system(features, m, (self.r - self.min_reward) / self.span)
        beta = np.linalg.pinv(A, rcond=1e-12) @ b
        if radius is not None:
            for _ in range(20_000):
                beta = beta + b - A @ beta
                beta *= min(1, radius / np.linalg.norm(beta))
        return self.span * features @ beta + self.min_reward / (1 - self.gamma)

    def compute_fit_error(self, features, f, radius):
        """The least distance from f of any weights within the radius."""
        solution = minimize(
            lambda beta: self.compute_norm(features @ beta - f) ** 2,
            np.zeros(features.shape[1]),
            jac=lambda beta: 2 * features.T @ (self.w * (features @ beta - f)),
            constraints={"type": "ineq", "fun": lambda beta: 1 - beta @ beta / radius**2},
            method="SLSQP",
            options={"ftol": 1e-15, "maxiter": 2000},
        )
        return np.sqrt(solution.fun)

    def compute_scores(self, features):
        """Of policy features [z, a, n], as [(s, z, a), n]."""
        centered = features - np.einsum("za,zan->zn", self.pi, features)[:, None]
        return np.tile(centered.reshape(self.pi.size, -1), (self.shape[0], 1))

    def compute_shift(self, m):
        return abs(self.w @ np.linalg.matrix_power(self.H, m) - self.w).sum() / 2

    def iterate_distances(self, masses, belief, depth):
        """E TV at each depth, over every history, from unnormalized beliefs {z: [history, s]}."""
        for remaining in reversed(range(depth)):
            yield sum(
                abs(mu - mu.sum(axis=1, keepdims=True) * belief[:, z]).sum() / 2
                for z, mu in masses.items()
            )
            if remaining:
                masses = self._step(masses, self.pi)

    def _step(self, masses, policy):
        next_masses = {}
        for (z, mu), (a, o, y) in product(masses.items(), np.ndindex(self.u.shape[1:])):
            child = policy[z, a] * self.u[z, a, o, y] * (mu @ self.T[:, a]) * self.O[a, :, o]
            next_masses.setdefault(y, []).append(child[child.any(axis=1)])
        return {y: np.concatenate(children) for y, children in next_masses.items()}

    def compute_eps_alias(self, m, depth):
        """The terms up to `depth` steps."""
        _, agent_states, actions = self.shape
        x = np.zeros((agent_states, actions))
        for z, a in np.ndindex(x.shape):
            forced = np.tile(np.eye(actions)[a], (agent_states, 1))
            masses = self._step({z: self.belief[None, :, z]}, forced)
            steps = enumerate(self.iterate_distances(masses, self.belief, depth), 1)
            x[z, a] = sum(self.gamma**t * tv for t, tv in steps if t % m == 0)
        return (
            self.span * 2 / (1 - self.gamma) * self.compute_norm(np.tile(x.ravel(), self.shape[0]))
        )

    def compute_eps_inf(self, learner, depth):
        masses = {z: self.first[:, :, z].T for z in range(self.shape[1])}
        steps = enumerate(self.iterate_distances(masses, learner.belief, depth))
        return self.span * 2 * sum(self.gamma**t * tv for t, tv in steps)
