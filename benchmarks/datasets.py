"""The benchmarks' datasets, which are prepared on first use."""

import csv
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import footfall
from benchmarks.harness import WORKING_DIRECTORY, get_data_directory
from footfall_core.dataset.manifest import MANIFEST_FILENAME
from footfall_core.dataset.reader import Dataset
from footfall_core.storage.path import StoragePath

# A movie's domain is the group of its first genre. This substitutes for the DS-HRNN paper's private log.
GENRE_GROUPS = {
    "Light": ("Animation", "Children's", "Comedy", "Musical", "Romance"),
    "Serious": ("Documentary", "Drama", "Film-Noir", "War"),
}
DEFAULT_GENRE_GROUP = "Thrilling"
# The size of the BAR paper's UB dataset after its filters.
_FILTERED_UB_SHAPE = {"row_count": 606_981, "users": 20_858, "items": 30_793}


class _PrepareArguments(NamedTuple):
    log: object
    options: dict[str, Any]


def prepare_dataset(name: str) -> Path:
    """Prepare the dataset `name` unless it exists, and return its directory."""
    dataset_directory = WORKING_DIRECTORY / "datasets" / name
    if not (dataset_directory / MANIFEST_FILENAME).exists():
        log, options = _DATASETS[name]()
        footfall.prepare(log, out=dataset_directory, **options)
    return dataset_directory


def open_dataset(name: str) -> Dataset:
    return Dataset(StoragePath.from_uri(prepare_dataset(name)))


def generate_log(source: str, row_count: int, **settings: int) -> Path:
    """Generate a raw log unless it exists, and return its directory."""
    log_directory = WORKING_DIRECTORY / "-".join(map(str, [source, row_count, *settings.values()]))
    if not any(log_directory.glob("[!.]*")):
        footfall.generate(out=log_directory, source=source, rows=row_count, **settings)
    return log_directory


def _configure_movielens(release: str, recipe: str) -> _PrepareArguments:
    return _PrepareArguments(get_data_directory() / release, {"source": "movielens", "recipe": recipe})


def _configure_earlier_movielens(recipe: str) -> _PrepareArguments:
    """Drop the latest 5% of the ratings of MovieLens 1M."""
    ratings_file = get_data_directory() / "ml-1m/ratings.dat"
    ratings = pd.read_csv(ratings_file, sep=":", header=None, usecols=[0, 2, 4, 6])  # the separator is "::"
    ratings.columns = ["user", "item", "rating", "time"]
    earlier_ratings = ratings[ratings["time"] <= ratings["time"].quantile(0.95)]
    return _PrepareArguments(earlier_ratings, {"source": "movielens", "recipe": recipe})


def _configure_movielens_genres() -> _PrepareArguments:
    groups_by_genre = {genre: group for group, genres in GENRE_GROUPS.items() for genre in genres}
    rows = [("item", "domain")]
    for line in (get_data_directory() / "ml-1m/movies.dat").read_text("latin-1").splitlines():
        movie_id, _, genres = line.split("::")
        rows.append((movie_id, groups_by_genre.get(genres.split("|")[0], DEFAULT_GENRE_GROUP)))
    domain_file = WORKING_DIRECTORY / "genres.csv"
    WORKING_DIRECTORY.mkdir(parents=True, exist_ok=True)
    with domain_file.open("w", newline="") as stream:
        csv.writer(stream).writerows(rows)
    log, options = _configure_movielens("ml-1m", "ds-hrnn")
    return _PrepareArguments(log, options | {"domains": {"file": str(domain_file)}})


def _configure_ub_head() -> _PrepareArguments:
    return _PrepareArguments(get_data_directory() / "ub/UserBehavior_head.csv", {"source": "ub"})


def _configure_yoochoose() -> _PrepareArguments:
    domains = {"map": {"S_or_0": "Special"}, "other": "Normal", "prefer": ["Special"]}
    options = {"recipe": "ds-hrnn", "columns": {"order": "position"}, "domains": domains}
    return _PrepareArguments(get_data_directory() / "yoochoose/last_five_days.csv", options)


def _configure_distinct_items(item_count: int) -> _PrepareArguments:
    """Create the smallest log with `item_count` trained items: 100 per user, and 2 that are held out."""
    indices = np.arange(item_count * 102 // 100)
    log = pd.DataFrame({"user": indices // 102, "item": indices, "time": 1_700_000_000 + indices})
    return _PrepareArguments(log, {"recipe": "next-item", "generated": True})


def _configure_generated(source: str, recipe: str, row_count: int, **settings: int) -> _PrepareArguments:
    options = {"source": source, "recipe": recipe, "generated": True}
    return _PrepareArguments(generate_log(source, row_count, **settings), options)


_DATASETS: dict[str, Callable[[], _PrepareArguments]] = {
    "ml-100k": partial(_configure_movielens, "ml-100k", "next-item"),
    "ml-100k-bar": partial(_configure_movielens, "ml-100k", "bar"),
    "ml-1m": partial(_configure_movielens, "ml-1m", "next-item"),
    "ml-1m-bar": partial(_configure_movielens, "ml-1m", "bar"),
    "ml-1m-full": partial(_configure_movielens, "ml-1m", "full"),
    "ml-1m-earlier": partial(_configure_earlier_movielens, "next-item"),
    "ml-1m-full-earlier": partial(_configure_earlier_movielens, "full"),
    "ml-1m-genres": _configure_movielens_genres,
    "ub-head": _configure_ub_head,
    "yoochoose": _configure_yoochoose,
    "ub-shaped": partial(_configure_generated, "events", "next-item", **_FILTERED_UB_SHAPE),
    "ub-shaped-behaviors": partial(_configure_generated, "events", "full", **_FILTERED_UB_SHAPE),
    "shop-100k-items": partial(_configure_generated, "events", "next-item", 1_200_000, items=120_000),
    "4m-items": partial(_configure_distinct_items, 4_000_000),
    "ub-whole": partial(_configure_generated, "ub", "full", 100_150_807),
    "ub-tenth": partial(_configure_generated, "ub", "full", 10_000_000),
    "ub-40k-items": partial(_configure_generated, "ub", "full", 10_000_000, items=40_000),
}
