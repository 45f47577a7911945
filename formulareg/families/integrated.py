"""The mean and the link of a user's family, worked out from its density."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from formulareg.arrays import Floats
from formulareg.errors import NotAvailableError
from formulareg.families.base import Family, Wrapper
from formulareg.families.links import LINKS

# The trapezoid rule in t, where the outcome is a sinh(t) from a peak, resolves any width of it.
_T = np.linspace(-22, 22, 1_761)
_ROUGHLY = 4  # every so many nodes are tried first
_RANGES = {"real": "identity", "positive": "log", "unit": "logit"}  # and the link that spans each
_MOST_COUNTS, _MOST_VALUES = 200_000, 2_000_000
_WHOLE = 1e-3  # how near to 1 the chances must add up
_CONSTANT = 1e-6  # as a share of eta's range


class Integrated(Wrapper):
    """It stands in for a family once that is fitted, and adds what the family left unsaid."""

    def __init__(self, family: Family, y: Floats, eta: Floats, at: Mapping[str, float]) -> None:
        super().__init__(family)
        self._spread = float(np.std(y - eta)) or 1.0
        self._counts = np.arange(min(20 * np.abs(y).max() + 200, _MOST_COUNTS))
        self._support: str | None = None
        self._anchor = float(np.median(eta))
        self._is_plain = False
        width = float(np.ptp(eta)) / 2 or 1.0
        probes = self._anchor + width * np.array([0, -0.5, 0.5])
        if type(family).mean is Family.mean:
            self._support = self._find_support(y, probes, at)
            self.is_discrete |= self._support in ("counts", "binary")
            if self._support is None:
                self._is_plain = family.link is not None
                return
        means = self._means(probes, at)
        for link in [family.link] if family.link else ["identity", "log", "logit", "probit"]:
            gaps = LINKS[link].forward(means) - probes
            if np.ptp(gaps) <= _CONSTANT * width:
                self.link, self._is_plain = link, bool(abs(gaps[0]) <= _CONSTANT * width)
                return
        self.link = None

    @property
    def is_plain(self) -> bool:
        return self._is_plain

    def _chances(self, support: str, eta: Floats, at: Mapping[str, Any]) -> tuple[Floats, Floats]:
        """rows × nodes: values of the outcome, and the chance that each stands for."""

        def log_densities(nodes: Floats) -> Floats:
            size = nodes.shape[1]
            repeated = {name: np.repeat(v, size) if np.ndim(v) else v for name, v in at.items()}
            logs = self.family.logpdf(nodes.ravel().copy(), np.repeat(eta, size), **repeated)
            return np.asarray(logs).reshape(nodes.shape)

        if support in ("counts", "binary"):
            counts = self._counts[: 2 if support == "binary" else None]
            nodes = np.broadcast_to(counts, (len(eta), len(counts)))
            return nodes, np.nan_to_num(np.exp(log_densities(nodes)), posinf=0.0)
        unit, link = 1e-3 * self._spread if support == "real" else 1e-7, LINKS[_RANGES[support]]
        # The mass need not be near eta, so a rough search finds where the nodes must be dense.
        rough = eta[:, None] + unit * np.sinh(_T[::_ROUGHLY])
        logs = log_densities(link.inverse(rough)) + np.log(link.slope(rough))
        peaks = np.where(np.isfinite(logs), logs, -np.inf).argmax(axis=1)
        linked = rough[np.arange(len(eta)), peaks, None] + unit * np.sinh(_T)
        nodes = link.inverse(linked)
        widths = link.slope(linked) * unit * np.cosh(_T) * (_T[1] - _T[0])
        return nodes, np.nan_to_num(np.exp(log_densities(nodes)) * widths, posinf=0.0)

    def _find_support(self, y: Floats, eta: Floats, at: Mapping[str, float]) -> str | None:
        """The values over which the chances come nearest to adding up to 1."""

        def miss(support: str) -> float:
            try:
                return float(np.abs(self._chances(support, eta, at)[1].sum(axis=1) - 1).max())
            except (ValueError, IndexError):  # the user's code may refuse what cannot occur
                return np.inf

        supports = ["real"] + ["positive"] * bool(y.min() >= 0)
        supports += ["unit"] * bool(y.min() >= 0 and y.max() <= 1)
        # A wide density adds up over the whole numbers too, so a count's must vanish between them.
        if (y % 1 == 0).all() and not miss("real") < _WHOLE:
            supports = ["counts"] + ["binary"] * ("unit" in supports) + supports
        least, best = min((miss(support), support) for support in supports)
        return best if least < _WHOLE else None

    def _means(self, eta: Floats, at: Mapping[str, Any]) -> Floats:
        if self._support is None:
            return np.asarray(self.family.mean(eta, **at))
        means, step = np.empty(len(eta)), _MOST_VALUES // max(len(_T), len(self._counts))
        for rows in (slice(start, start + step) for start in range(0, len(eta), step)):
            own = {name: value[rows] if np.ndim(value) else value for name, value in at.items()}
            nodes, chances = self._chances(self._support, eta[rows], own)
            totals = chances.sum(axis=1)
            found = np.nansum(nodes * chances, axis=1) / totals
            means[rows] = np.where(np.abs(totals - 1) < _WHOLE, found, np.nan)
        return means

    def mean(self, eta: Floats, **parameters: Any) -> Floats:
        if self.is_plain:
            return super().mean(eta)
        if self._support is None and type(self.family).mean is Family.mean:
            raise NotAvailableError(
                f"the density of the family {type(self.family).__name__} does not add up to 1, so "
                "its mean cannot be worked out. Give it a method mean(self, eta, …)."
            )
        if self.link is None or self._support is None or any(map(np.ndim, parameters.values())):
            return self._means(eta, parameters)
        link, anchor = LINKS[self.link], np.array([self._anchor])
        return np.asarray(
            link.inverse(eta + link.forward(self._means(anchor, parameters)) - anchor)
        )

    def logpdf(self, y: Any, eta: Any, *parameters: Any, **named: Any) -> Any:
        return self.family.logpdf(y, eta, *parameters, **named)

    def contains(self, other: Family) -> Any:
        return self.family.contains(other.family if isinstance(other, Integrated) else other)
