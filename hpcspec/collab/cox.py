"""Cox's proportional hazards, with Efron's rule for ties, on rows that are spread over ranks."""

from __future__ import annotations

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp
from mpi4py import MPI

from hpcspec.parallel.errors import ConvergenceError, InputError
from hpcspec.parallel.exchange import offsets_of, reduced
from hpcspec.parallel.places import route_by_value

DEFAULT_PENALTY = 1.0
_NEWTON_STEPS, _HALVINGS = 100, 40
_TOLERANCE = 1e-13
_LEAST_EXPONENT = -300


class _RiskSets:
    """Rows are dealt to the ranks by falling time, so that those at risk are the earlier ones."""

    def __init__(self, comm: MPI.Comm, times: np.ndarray, events: np.ndarray) -> None:
        self.comm, self.route = comm, route_by_value(comm, -times)
        distinct, self.time = np.unique(-self.route.send(times), return_inverse=True)
        self.n_times, self.is_event = len(distinct), self.route.send(events) > 0
        self.event_time = np.sort(self.time[self.is_event])
        counts = np.bincount(self.event_time, minlength=self.n_times)
        place = np.arange(len(self.event_time)) - offsets_of(counts)[self.event_time]
        self.gone = place / counts[self.event_time]
        """For each event, the share of those at its time that Efron's rule has removed."""

    def _sums(self, weights: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each time, the weighted sum over those at risk, and over its events. Collective."""
        places = self.time + self.n_times * self.is_event
        shape, starts = (2 * self.n_times, len(weights)), np.arange(len(weights) + 1)
        censored, ended = np.split(sp.csc_array((weights, places, starts), shape) @ values, 2)
        at_risk = (censored + ended).cumsum(axis=0)
        return at_risk + sum(self.comm.allgather(at_risk[-1:].sum(axis=0))[: self.comm.rank]), ended

    def _per_time(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.event_time, values, self.n_times).astype(float)

    def expected(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's expected events, and the weight at risk at each event. Collective."""
        at_risk, ended = (
            sums[self.event_time] for sums in self._sums(weights, np.ones(len(weights)))
        )
        totals = at_risk - self.gone * ended
        hazards = self._per_time(1 / totals)
        later = sum(self.comm.allgather(hazards.sum())[self.comm.rank + 1 :])
        exposure = (hazards[::-1].cumsum()[::-1] + later)[self.time]
        exposure -= self.is_event * self._per_time(self.gone / totals)[self.time]
        return weights * exposure, totals

    def likelihood(self, Z: np.ndarray, b: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Its logarithm, gradient and information, for rows that took the `route`. Collective."""
        comm, risks = self.comm, Z @ b
        risks -= comm.allreduce(risks.max(initial=-np.inf), op=MPI.MAX)
        weights = np.exp(risks.clip(_LEAST_EXPONENT))
        expected, totals = self.expected(weights)
        value = comm.allreduce(float(risks @ self.is_event - np.log(totals).sum()))
        # The squares of the risk sets' means, summed over each time's events.
        at_risk, ended = self._sums(weights, Z)
        own, mixed, theirs = (self._per_time(self.gone**i / totals**2)[:, None] for i in range(3))
        means = at_risk.T @ (own * at_risk - mixed * ended) + ended.T @ (
            theirs * ended - mixed * at_risk
        )
        spread = Z * np.sqrt(expected)[:, None]
        gradient = reduced(comm, (self.is_event - expected) @ Z)
        return value, gradient, reduced(comm, spread.T @ spread - means)


def steepest_rise(
    comm: MPI.Comm, X: np.ndarray, times: np.ndarray, events: np.ndarray
) -> np.ndarray:
    """The gradient of the log partial likelihood where all coefficients are 0. Collective."""
    sets = _RiskSets(comm, times, events)
    expected = sets.route.reply(sets.expected(np.ones(len(sets.time)))[0])
    return reduced(comm, (events - expected) @ X)


def fit_cox(
    comm: MPI.Comm, Z: np.ndarray, times: np.ndarray, events: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients and their covariance, less penalty |b|^2 / 2, by Newton steps. Collective."""
    if not comm.allreduce(int(events.sum())):
        raise InputError("no row has an event, so there is no hazard to learn")
    sets, b = _RiskSets(comm, times, events), np.zeros(Z.shape[1])
    Z = sets.route.send(Z)
    value, gradient, information = sets.likelihood(Z, b)
    for _ in range(_NEWTON_STEPS):
        covariance = comm.bcast(la.pinvh(information + penalty * np.eye(len(b))))
        step = comm.bcast(covariance @ (gradient - penalty * b))
        if comm.bcast(step @ (gradient - penalty * b) <= _TOLERANCE * (1 + abs(value))):
            return b + step, covariance
        least = value - penalty * b @ b / 2 - _TOLERANCE * abs(value)
        for _ in range(_HALVINGS):
            value, gradient, information = sets.likelihood(Z, b + step)
            if comm.bcast(value - penalty * (b + step) @ (b + step) / 2 >= least):
                break
            step /= 2
        b = b + step
    raise ConvergenceError(
        f"the Cox model did not converge in {_NEWTON_STEPS} steps; raise penalty="
    )
