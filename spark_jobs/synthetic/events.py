"""Generate synthetic events with skewed users and items, and a pattern that a model can learn.

A session starts at an item sampled by popularity, and continues as a random walk over nearby items. A cart,
favorite or purchase event usually repeats a recently viewed item.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from footfall_core.settings import Settings

BEHAVIORS = ("view", "cart", "fav", "buy")
VIEW_INDEX = BEHAVIORS.index("view")
BUY_INDEX = BEHAVIORS.index("buy")
SECONDS_PER_DAY = 86_400
_BLOCK_ROWS = 1_000_000
_REPEAT_PROBABILITY = 0.7
_ITEM_ID_MULTIPLIER = 2_654_435_761  # a large prime, so that item ids do not correlate with popularity


class GenerateSettings(Settings):
    """The settings of `footfall generate`."""

    rows: PositiveInt = 100_000
    """The number of valid rows."""
    users: PositiveInt | None = None
    """The number of users. By default in the same ratio to `rows` as in the source's real log."""
    items: PositiveInt | None = None
    """The number of items to sample from. By default in the same ratio to `rows` as in the real log."""
    bad_rows: NonNegativeInt = 0
    """The number of malformed rows, in addition to `rows`."""
    seed: NonNegativeInt = 0
    """The random seed."""


@dataclass(frozen=True)
class LogProfile:
    """The statistics of a real log, which its synthetic counterpart reproduces."""

    rows_per_user: float
    rows_per_item: float
    behavior_probabilities: tuple[float, ...]  # in the order of BEHAVIORS
    start_time: int  # Unix seconds
    day_count: int
    max_items: int = 10**8
    mean_session_length: float = 6


@dataclass(frozen=True)
class EventBlock:
    """All events of a range of users, sorted by user and time."""

    user: np.ndarray
    item: np.ndarray
    category: np.ndarray
    behavior: np.ndarray  # indices into BEHAVIORS
    time: np.ndarray  # Unix seconds
    rng: np.random.Generator  # for the columns that a file format adds

    def __len__(self) -> int:
        return len(self.user)


LOG_PROFILES = {
    "events": LogProfile(
        rows_per_user=40,
        rows_per_item=100,
        behavior_probabilities=(0.8, 0, 0, 0.2),
        start_time=1_704_067_200,
        day_count=60,
    ),
    "movielens": LogProfile(
        rows_per_user=165,
        rows_per_item=270,
        behavior_probabilities=(0.77, 0, 0, 0.23),
        start_time=956_703_932,
        day_count=1000,
        max_items=80_000,
    ),
    "ub": LogProfile(
        rows_per_user=101,
        rows_per_item=24,
        behavior_probabilities=(0.896, 0.055, 0.029, 0.02),
        start_time=1_511_539_200,
        day_count=9,
    ),
    "tmall": LogProfile(
        rows_per_user=129,
        rows_per_item=50,
        behavior_probabilities=(0.884, 0.001, 0.055, 0.06),
        start_time=1_399_766_400,
        day_count=186,
    ),
    "rec15": LogProfile(
        rows_per_user=3.7,
        rows_per_item=30,
        behavior_probabilities=(0.966, 0, 0, 0.034),
        start_time=1_396_310_400,
        day_count=182,
        max_items=52_739,
        mean_session_length=1e9,  # each user has one session
    ),
}


def generate_event_blocks(profile: LogProfile, settings: GenerateSettings) -> Iterator[EventBlock]:
    """Yield `settings.rows` events in blocks of about `_BLOCK_ROWS`, which bounds the memory."""
    row_count = settings.rows
    default_user_count = max(round(row_count / profile.rows_per_user), 1)
    user_count = min(settings.users or default_user_count, row_count)
    default_item_count = min(max(round(row_count / profile.rows_per_item), 10), profile.max_items)
    item_count = settings.items or default_item_count
    block_count = min(math.ceil(row_count / _BLOCK_ROWS), user_count)
    for block_index in range(block_count):
        user_start = user_count * block_index // block_count
        user_stop = user_count * (block_index + 1) // block_count
        event_count = row_count * user_stop // user_count - row_count * user_start // user_count
        user_ids = np.arange(user_start, user_stop) + 1
        rng = np.random.default_rng([settings.seed, block_index])
        yield _generate_block(profile, user_ids, event_count, item_count, rng)


def _generate_block(
    profile: LogProfile, user_ids: np.ndarray, event_count: int, item_count: int, rng: np.random.Generator
) -> EventBlock:
    activity = rng.lognormal(0, 0.8, len(user_ids))
    user_lengths = 1 + rng.multinomial(event_count - len(user_ids), activity / activity.sum())
    users = np.repeat(user_ids, user_lengths)
    is_user_start = np.diff(users, prepend=0) != 0
    is_session_start = is_user_start | (rng.random(event_count) < 1 / profile.mean_session_length)
    session_indices = np.cumsum(is_session_start) - 1
    session_starts = np.flatnonzero(is_session_start)

    def accumulate_by_session(initial_values: np.ndarray, increments: np.ndarray) -> np.ndarray:
        running_sum = np.cumsum(increments)
        return np.asarray((initial_values - running_sum[session_starts])[session_indices] + running_sum)

    initial_ranks = _sample_popularity_ranks(item_count, len(session_starts), rng)
    ranks = accumulate_by_session(initial_ranks, rng.integers(1, 4, event_count)) % item_count
    behaviors = rng.choice(len(BEHAVIORS), event_count, p=profile.behavior_probabilities)
    repeat_lags = rng.integers(1, 4, event_count)
    repeated_indices = np.maximum(np.arange(event_count) - repeat_lags, session_starts[session_indices])
    is_repeat = (behaviors != VIEW_INDEX) & (rng.random(event_count) < _REPEAT_PROBABILITY)
    ranks = np.where(is_repeat, ranks[repeated_indices], ranks)

    duration_seconds = profile.day_count * SECONDS_PER_DAY
    initial_seconds = rng.integers(duration_seconds, size=len(session_starts))
    elapsed_seconds = accumulate_by_session(initial_seconds, rng.integers(1, 120, event_count))
    times = profile.start_time + np.minimum(elapsed_seconds, duration_seconds - 1)

    event_order = np.lexsort((times, users))
    ranks = ranks[event_order]
    return EventBlock(
        user=users,
        item=ranks * _ITEM_ID_MULTIPLIER % item_count + 1,
        category=ranks // 40 % 9439 + 1,
        behavior=behaviors[event_order],
        time=times[event_order],
        rng=rng,
    )


def _sample_popularity_ranks(item_count: int, sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Sample ranks with density proportional to `(rank + 10) ** -0.8`, by inverting the CDF."""
    uniform_samples = rng.uniform(10**0.2, (item_count + 10) ** 0.2, sample_count)
    return (uniform_samples**5 - 10).astype(np.int64)
