"""The window statistics as their definitions read: a loop over sites, and over pairs of alleles."""

import itertools
import math
from statistics import harmonic_mean

import numpy as np


def harmonic(n, power=1):
    return sum(1 / i**power for i in range(1, n))


def ratio(top, bottom):
    return top / bottom if bottom else math.nan


def differing(pairs):
    return np.mean([one != other for one, other in pairs])


def pi(alleles):
    return differing(itertools.combinations(alleles, 2))


def bases_left(bases, positions, enough):
    """A position leaves the denominator when none of its variants has enough calls."""
    return bases - len(set(positions) - set(itertools.compress(positions, enough)))


def diversity(sites, positions, bases):
    """`sites` holds the called alleles of each variant."""
    bases = bases_left(bases, positions, [len(site) >= 2 for site in sites])
    sites = [site for site in sites if len(site) >= 2]
    segregating = [site for site in sites if len(set(site)) > 1]
    total, theta, s = sum(map(pi, segregating)), sum(1 / harmonic(len(site)) for site in segregating), len(segregating)
    d = math.nan
    if s >= 3 and (n := math.floor(harmonic_mean(map(len, sites)) + 0.5)) >= 4:
        a1, a2 = harmonic(n), harmonic(n, 2)
        e1 = ((n + 1) / (3 * (n - 1)) - 1 / a1) / a1
        e2 = (2 * (n * n + n + 3) / (9 * n * (n - 1)) - (n + 2) / (a1 * n) + a2 / a1**2) / (a1**2 + a2)
        d = (total - theta) / math.sqrt(e1 * s + e2 * s * (s - 1))
    return {"pi": ratio(total, bases), "theta_w": ratio(theta, bases), "tajimas_d": d}


def spectrum_covariance(n):
    """The terms in theta squared of the covariances of the unfolded spectrum (Fu 1995)."""
    a = [math.nan, *(harmonic(i) for i in range(1, n + 2))]

    def beta(i):
        return 2 * n * (a[n + 1] - a[i]) / ((n - i + 1) * (n - i)) - 2 / (n - i)

    def term(i, j):
        if i == j:
            middle = 2 * (a[n] - a[i]) / (n - i) - 1 / i**2
            return beta(i + 1) if 2 * i < n else middle if 2 * i == n else beta(i) - 1 / i**2
        if i + j == n:
            return (a[n] - a[i]) / (n - i) + (a[n] - a[j]) / (n - j) - (beta(i) + beta(j + 1)) / 2 - 1 / (i * j)
        return (beta(i + 1) - beta(i)) / 2 if i + j < n else (beta(j) - beta(j + 1)) / 2 - 1 / (i * j)

    return np.array([[term(max(i, j), min(i, j)) for j in range(1, n)] for i in range(1, n)])


def fay_wu(sites, ancestors, positions, bases):
    """H is normalised as any test on the spectrum is (Achaz 2009). An ancestor of None is unknown."""
    bases = bases_left(bases, positions, [len(site) >= 2 for site in sites])
    known = [(site, old) for site, old in zip(sites, ancestors, strict=True) if len(set(site)) > 1 and old is not None]
    theta_h = sum(
        2 * site.count(allele) ** 2 / (len(site) * (len(site) - 1))
        for site, old in known
        for allele in set(site) - {old}
    )
    h, s, normalized = sum(pi(site) for site, _ in known) - theta_h, len(known), math.nan
    if s >= 3 and (n := math.floor(harmonic_mean(len(site) for site in sites if len(site) >= 2) + 0.5)) >= 4:
        i, a1, a2 = np.arange(1, n), harmonic(n), harmonic(n, 2)
        weights = 2 * (i * (n - i) - i**2) / (n * (n - 1))
        variance = (weights**2 / i).sum() * s / a1 + weights @ spectrum_covariance(n) @ weights * s * (s - 1) / (
            a1**2 + a2
        )
        normalized = h / math.sqrt(variance)
    return {"theta_h": ratio(theta_h, bases), "fay_wu_h": ratio(h, bases), "normalized_fay_wu_h": normalized}


def divergence(first, second, positions, bases):
    both = list(zip(first, second, strict=True))
    bases = bases_left(bases, positions, [len(a) and len(b) for a, b in both])
    between = [(differing(itertools.product(a, b)), a, b) for a, b in both if len(a) and len(b)]
    parts = [(dxy, (pi(a) + pi(b)) / 2) for dxy, a, b in between if min(len(a), len(b)) >= 2]
    return {
        "fst": ratio(sum(dxy - within for dxy, within in parts), sum(dxy for dxy, _ in parts)),
        "dxy": ratio(sum(dxy for dxy, _, _ in between), bases),
    }


def windows(calls, positions, populations, size, step, start, end, accessible=None):
    """The rows of one contig, whose bases are those with start < POS <= end."""
    inside = (positions > start) & (positions <= end)
    held = [
        j for j in range(end // step + 1) if (inside & (positions > j * step) & (positions <= j * step + size)).any()
    ]
    for j in range(held[0], held[-1] + 1) if held else []:
        low, high = max(j * step, start), min(j * step + size, end)
        bases = [base for base in range(low + 1, high + 1) if accessible is None or base in accessible]
        rows = np.flatnonzero(np.isin(positions, bases))
        called = {
            name: [[int(a) for a in calls[row, members].ravel() if a >= 0] for row in rows]
            for name, members in populations.items()
        }
        row = {"start": low, "end": high, "n_variants": len(rows)}
        for name, sites in called.items():
            row |= {f"{key}_{name}": value for key, value in diversity(sites, positions[rows], len(bases)).items()}
        for a, b in itertools.combinations(called, 2):
            row |= {
                f"{key}_{a}_{b}": value
                for key, value in divergence(called[a], called[b], positions[rows], len(bases)).items()
            }
        yield row
