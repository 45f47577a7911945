"""Mixed models by their definition, with the whole covariance written out, and random designs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import patsy
from scipy import linalg, optimize


@dataclass
class Dense:
    """`covariance` takes any parameters to V."""

    x: np.ndarray
    y: np.ndarray
    covariance: object
    reml: bool = True

    def gls(self, theta):
        inverse = np.linalg.inv(self.covariance(theta))
        cov = np.linalg.inv(self.x.T @ inverse @ self.x)
        return cov @ self.x.T @ inverse @ self.y, cov

    def llf(self, theta):
        lower = np.linalg.cholesky(self.covariance(theta))
        whitened = linalg.solve_triangular(lower, np.column_stack([self.x, self.y]), lower=True)
        sizes = np.abs(np.linalg.qr(whitened, "r").diagonal())
        rows = len(self.y) - self.reml * self.x.shape[1]
        log_det = np.log(lower.diagonal()).sum() + self.reml * np.log(sizes[:-1]).sum()
        return -log_det - (sizes[-1] ** 2 + rows * np.log(2 * np.pi)) / 2

    def inference(self, theta, steps):
        """Satterthwaite's df and Kenward and Roger's errors, by differences."""
        moves = np.diag(steps)

        def slope(function, move, at=theta):
            return (function(at + move) - function(at - move)) / (2 * move.sum())

        bends = [[slope(lambda t, b=b: slope(self.llf, b, t), a) for a in moves] for b in moves]
        spread, cov = np.linalg.inv(-np.array(bends)), self.gls(theta)[1]
        slopes = np.array([slope(lambda t: self.gls(t)[1].diagonal(), move) for move in moves])
        df = 2 * cov.diagonal() ** 2 / np.einsum("ip,ij,jp->p", slopes, spread, slopes)
        inverse = np.linalg.inv(self.covariance(theta))
        projector = inverse - inverse @ self.x @ cov @ self.x.T @ inverse
        pulls = np.array([slope(self.covariance, move) @ inverse @ self.x @ cov for move in moves])
        extra = np.einsum("ij,inp,jnp->p", spread, pulls, projector @ pulls)
        return df, np.sqrt(cov.diagonal() + 2 * extra)


def effect_matrices(data, terms):
    """For each (effects, groups): its columns, and which rows share a group."""
    found = []
    for effects, groups in terms:
        codes = data.groupby(groups.split(":")).ngroup().to_numpy()
        found.append((np.asarray(patsy.dmatrix(effects, data)), codes[:, None] == codes))
    return found


def best_llf(x, y, matrices, reml, random, starts=6):
    """The highest log-likelihood that BFGS finds, on exact gradients, from scattered starts."""
    matrices = [(z / np.sqrt(np.mean(z**2, axis=0)), same) for z, same in matrices]
    sizes = [z.shape[1] for z, _ in matrices]
    ends, df = np.cumsum([size**2 for size in sizes]), len(y) - reml * x.shape[1]

    def objective(theta):
        roots = [own.reshape(q, q) for own, q in zip(np.split(theta, ends[:-1]), sizes)]
        v = np.eye(len(y)) + sum(s * (z @ r @ r.T @ z.T) for (z, s), r in zip(matrices, roots))
        inverse = np.linalg.inv(v)
        pulled = inverse @ x
        information = x.T @ pulled
        projector = inverse - pulled @ np.linalg.solve(information, pulled.T)
        left = projector @ y
        value = np.linalg.slogdet(v)[1] + reml * np.linalg.slogdet(information)[1]
        value += df * (1 + np.log(2 * np.pi * (y @ left) / df))
        by_v = (projector if reml else inverse) - df * np.outer(left, left) / (y @ left)
        slopes = [(z.T @ (by_v * s) @ z @ r).ravel() for (z, s), r in zip(matrices, roots)]
        return value / 2, np.concatenate(slopes)

    scales = np.geomspace(0.05, 5, starts)
    runs = (
        optimize.minimize(objective, s * random.normal(size=ends[-1]), jac=True) for s in scales
    )
    return -min(run.fun for run in runs)


STRUCTURES = [
    [("1", "a")],
    [("x", "a")],
    [("1", "a"), ("0 + x", "a")],
    [("1", "a"), ("1", "b")],
    [("1", "a"), ("1", "a:c")],
    [("x", "a"), ("1", "b")],
    [("x + u", "a")],
]


def awkward(seed):
    """Few and uneven groups, variances from zero to large, and any units: formula, terms, data."""
    random = np.random.default_rng(seed)
    terms, count = STRUCTURES[seed % len(STRUCTURES)], random.integers(3, 16)
    sizes = random.choice([1, 2, 3, 5, 8, 15], count)
    sizes[:3] += 5
    rows = sizes.sum()
    data = pd.DataFrame({"a": np.repeat(np.arange(count), sizes), "u": random.normal(size=rows)})
    data["b"], data["c"] = random.integers(6, size=rows), random.integers(3, size=rows)
    data["x"] = random.normal(random.choice([0, 2]), 1, rows)
    data["between"] = random.normal(size=count)[data.a]
    y = data.x + random.standard_t(random.choice([3, 50]), rows)
    for z, same in effect_matrices(data, terms):
        root = random.normal(size=(z.shape[1],) * 2) * random.choice([0, 0.3, 1, 5], z.shape[1])
        y += np.sum(z * (random.normal(size=z.shape) @ root.T)[same.argmax(axis=1)], axis=1)
    data["y"] = y * 10.0 ** random.integers(-2, 4)
    written = " + ".join(f"({effects} | {groups})" for effects, groups in terms)
    return f"y ~ x + between + {written}", terms, data
