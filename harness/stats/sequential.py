"""Testing the same question again as the samples grow, without adding to the chance of a false claim."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri, owens_t

FIRST_SIZE = 150


@dataclass(frozen=True)
class SequentialTest:
    """The sample sizes at which a test may look at the data, fixed beforehand. Empty for a single look.

    A size that comes again stands for a look at the same samples under a further threat.
    """

    sizes: tuple[int, ...] = ()

    @classmethod
    def doubling(cls, first: int, last: int) -> Self:
        """Double the size up to `last`. A size close to that is left out, since every look costs power and runs."""
        sizes = [first] if first < last else []
        while sizes and 3 * sizes[-1] <= last:
            sizes.append(2 * sizes[-1])
        return cls((*sizes, last))

    def ending_at(self, last: int) -> Self:
        """Return the same looks, for samples of which the last look may have many more."""
        return type(self)((*self.sizes[:-1], max(last, self.sizes[-1]))) if self.sizes else self

    def alpha_per_look(self, alpha: float) -> float:
        """The level for every look at which the chance of an error at any of them is at most `alpha` (Pocock).

        That chance is at most the sum, over the looks, of being beyond the limit after being within it at the look
        before. For normal statistics with correlation √(earlier size / later size), each term is twice Owen's T.
        Nothing is known of the correlation across a further threat, so that term is the whole chance of its look.
        """
        if len(self.sizes) < 2:
            return alpha
        # It takes longer to import than most comparisons take to compute.
        from scipy.optimize import brentq

        correlations = np.sqrt(np.divide(self.sizes[:-1], self.sizes[1:]))
        slopes = np.sqrt((1 - correlations) / (1 + correlations))
        slopes[correlations == 1] = np.inf

        def excess(limit: float) -> float:
            return float(ndtr(-limit) + 2 * owens_t(limit, slopes).sum() - alpha / 2)

        limit = brentq(excess, -ndtri(alpha / 2), -ndtri(alpha / 4 / len(self.sizes)))
        return float(2 * ndtr(-limit))


FIXED_SIZE = SequentialTest()
