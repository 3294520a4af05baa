"""Histograms of how long runs take. They add up, so counts that were made apart give the percentiles of the whole."""

from collections.abc import Mapping
from math import log

BUCKET_RATIO = 1.1
"""Bucket n of a histogram has the times that are nearest to this to the power n."""
SHORTEST_SECONDS = 1e-5


def latency_bucket(seconds: float) -> int:
    return round(log(max(seconds, SHORTEST_SECONDS), BUCKET_RATIO))


def quantile(histogram: Mapping[int, float], share: float) -> float | None:
    """The seconds within which that share of the runs ended, to within 5%. None if there were no runs."""
    remaining = share * sum(histogram.values())
    for bucket in sorted(histogram):
        remaining -= histogram[bucket]
        if remaining <= 0:
            return round(BUCKET_RATIO**bucket, 6)
    return None
