"""The recipes. Each plans a list of named steps, and describes the protocol of its split.

Manifests store the step names and the protocol descriptions, so their wording must not change.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from pyspark.sql import DataFrame

from footfall_core.errors import SettingsError, make_unknown_name_error, quote
from footfall_core.ingest.sources import DEFAULT_BEHAVIOR, Source
from footfall_core.ingest.timestamps import to_microseconds
from spark_jobs import transforms
from spark_jobs.settings import (
    BarRecipeSettings,
    DsHrnnRecipeSettings,
    FullRecipeSettings,
    PrepareSettings,
    TargetRecipeSettings,
)


@dataclass(frozen=True)
class LogSchema:
    """The properties of a parsed log that a plan depends on."""

    source: Source
    columns: Collection[str]
    behaviors: Collection[str]


@dataclass(frozen=True)
class RecipeStep:
    name: str
    transform: Callable[[DataFrame], DataFrame]
    # Shown if the step drops every event. None for a step that drops no events, which saves counting them.
    empty_result_hint: str | None = None
    shuffles: bool = False  # the result of a step that shuffles is cached


@dataclass(frozen=True)
class RecipePlan:
    steps: list[RecipeStep]
    protocol: str
    target: str | None  # the behavior that cases predict; None for a split without single-target cases
    behaviors: list[str]
    # Whether a case's input ends at the previous target event, which excludes the events after that one.
    input_ends_at_target: bool = False


def plan_full(log: LogSchema, settings: FullRecipeSettings) -> RecipePlan:
    """Plan a split at two global times that keeps every valid event."""
    behaviors = _select_behaviors(log, settings)
    target = _select_target(behaviors, settings)
    split_step = RecipeStep(
        "split at two times",
        partial(transforms.split_by_time, validation_cut=settings.validation_cut, test_cut=settings.test_cut),
    )
    condition = " that follows another event" if settings.sequence == "session" else ""
    protocol = (
        f"split in time at {settings.validation_cut:.1%} and {settings.test_cut:.1%} of events; a case is a "
        f"sequence's first {quote(target)} in the period{condition}, and its input is every earlier event"
    )
    return RecipePlan([*_create_common_steps(log, settings), split_step], protocol, target, behaviors)


def plan_bar(log: LogSchema, settings: BarRecipeSettings) -> RecipePlan:
    """Plan the preprocessing of He, Pan and Ming's BAR paper."""
    behaviors = _select_behaviors(log, settings)
    target = _select_target(behaviors, settings)
    sequence_keys = _get_sequence_keys(settings)
    steps = [
        *_create_common_steps(log, settings),
        *(_create_drop_day_step(day) for day in log.source.sale_days),
        RecipeStep(
            "keep the first of each (user, item, behaviour)",
            partial(transforms.drop_duplicate_events, sequence_keys=sequence_keys),
            empty_result_hint="Use another recipe",
            shuffles=True,
        ),
        RecipeStep(
            f"drop items with fewer than {settings.min_item_purchases} purchases",
            partial(transforms.drop_rare_items, behavior=target, min_count=settings.min_item_purchases),
            empty_result_hint="Lower min_item_purchases, or use --recipe full",
            shuffles=True,
        ),
        RecipeStep(
            f"drop {settings.sequence}s with fewer than {settings.min_user_purchases} purchases",
            partial(
                transforms.drop_short_sequences,
                sequence_keys=sequence_keys,
                behavior=target,
                min_count=settings.min_user_purchases,
            ),
            empty_result_hint="Lower min_user_purchases or min_item_purchases, or use --recipe full",
            shuffles=True,
        ),
        RecipeStep(
            "hold out the last two purchases",
            partial(transforms.hold_out_last_two, sequence_keys=sequence_keys, behavior=target),
            shuffles=True,
        ),
    ]
    input_ends_at_target = settings.protocol == "harder"
    if input_ends_at_target:
        input_description = "harder reading (inferred): the input ends at the purchase before the target"
    else:
        input_description = "easier reading: the input is every event before the target"
    protocol = f"the last two {quote(target)} events held out; {input_description}"
    return RecipePlan(steps, protocol, target, behaviors, input_ends_at_target)


def plan_ds_hrnn(log: LogSchema, settings: DsHrnnRecipeSettings) -> RecipePlan:
    """Plan the preprocessing of the DS-HRNN paper."""
    sequence_keys = _get_sequence_keys(settings)
    steps = [
        *_create_common_steps(log, settings),
        RecipeStep(
            f"drop sequences with fewer than {settings.min_length} events",
            partial(
                transforms.drop_short_sequences,
                sequence_keys=sequence_keys,
                behavior=None,
                min_count=settings.min_length,
            ),
            empty_result_hint="Lower min_length, or use --recipe next-item",
            shuffles=True,
        ),
        RecipeStep(
            f"hold out the last {settings.held_out} events",
            partial(transforms.hold_out_last, sequence_keys=sequence_keys, event_count=settings.held_out),
            shuffles=True,
        ),
    ]
    protocol = f"the last {settings.held_out} events held out, and never used as input"
    return RecipePlan(steps, protocol, target=None, behaviors=_select_behaviors(log, settings))


def plan_next_item(log: LogSchema, settings: PrepareSettings) -> RecipePlan:
    """Plan the leave-one-out split of the SASRec and HSTU papers."""
    sequence_keys = _get_sequence_keys(settings)
    steps = [
        *_create_common_steps(log, settings),
        RecipeStep(
            "treat all behaviours as one", partial(transforms.merge_behaviors, behavior=DEFAULT_BEHAVIOR)
        ),
        RecipeStep(
            "hold out the last two events",
            partial(transforms.hold_out_last_two, sequence_keys=sequence_keys, behavior=DEFAULT_BEHAVIOR),
            shuffles=True,
        ),
    ]
    protocol = "the last two events held out; the input is every event before the target"
    return RecipePlan(steps, protocol, target=DEFAULT_BEHAVIOR, behaviors=[DEFAULT_BEHAVIOR])


@dataclass(frozen=True)
class Recipe:
    create_plan: Callable[..., RecipePlan]  # takes a LogSchema and an instance of `settings_class`
    settings_class: type[PrepareSettings]
    requires_times: bool = False


RECIPES = {
    "full": Recipe(plan_full, FullRecipeSettings, requires_times=True),
    "bar": Recipe(plan_bar, BarRecipeSettings),
    "ds-hrnn": Recipe(plan_ds_hrnn, DsHrnnRecipeSettings),
    "next-item": Recipe(plan_next_item, PrepareSettings),
}


def _create_common_steps(log: LogSchema, settings: PrepareSettings) -> list[RecipeStep]:
    """Return the steps that every recipe starts with."""
    steps = []
    if log.source.time_range:
        start_time, stop_time = map(to_microseconds, log.source.time_range)
        steps.append(
            RecipeStep(
                "keep the log's published period",
                partial(transforms.keep_between, start_time=start_time, stop_time=stop_time),
                empty_result_hint="For another period, use --source events",
            )
        )
    if settings.sequence == "session" and "session" not in log.columns:
        steps.append(
            RecipeStep(
                "cut sessions",
                partial(transforms.assign_sessions, gap_microseconds=settings.session_gap_microseconds),
                shuffles=True,
            )
        )
    behaviors = _select_behaviors(log, settings)
    if set(behaviors) != set(log.behaviors):
        steps.append(
            RecipeStep(
                f"keep {', '.join(behaviors)}",
                partial(transforms.keep_behaviors, behaviors=behaviors),
                empty_result_hint="Set behaviors=all",
            )
        )
    return steps


def _create_drop_day_step(day: datetime) -> RecipeStep:
    start_time = to_microseconds(day)
    stop_time = to_microseconds(day + timedelta(days=1))
    return RecipeStep(
        f"drop {day.day} {day:%B}",
        partial(transforms.drop_between, start_time=start_time, stop_time=stop_time),
        empty_result_hint="Use another recipe",
    )


def _get_sequence_keys(settings: PrepareSettings) -> list[str]:
    return ["user"] if settings.sequence == "user" else ["user", "session"]


def _select_behaviors(log: LogSchema, settings: PrepareSettings) -> list[str]:
    if not settings.behaviors or settings.behaviors == ["all"]:
        return sorted(log.behaviors)
    for behavior in settings.behaviors:
        if behavior not in log.behaviors:
            raise SettingsError(
                f"The log has no {quote(behavior)} events, only {', '.join(sorted(log.behaviors))}. "
                "Check the input, or choose from those with behaviors=."
            )
    return sorted(set(settings.behaviors))


def _select_target(behaviors: list[str], settings: TargetRecipeSettings) -> str:
    if settings.target is None and len(behaviors) > 1 and "buy" not in behaviors:
        raise SettingsError(
            f"The log's behaviors are {', '.join(behaviors)}. Name the one to predict with target=."
        )
    default_target = "buy" if "buy" in behaviors else behaviors[0]
    target = settings.target or default_target
    if target not in behaviors:
        raise make_unknown_name_error("target behavior", target, behaviors)
    return target
