"""The prepare job: parse the log, apply the recipe, index the items, write the files, and commit."""

import contextlib
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from footfall_core.dataset.manifest import Domain, InputFile, Manifest, StepCount
from footfall_core.errors import FootfallError, InputError, SettingsError, make_unknown_name_error
from footfall_core.ingest.auxiliary_files import adapt_to_log_settings
from footfall_core.ingest.files import LogFile, find_files
from footfall_core.ingest.format_detection import FileFormat
from footfall_core.ingest.reader import detect_formats, list_files, stage_files
from footfall_core.ingest.sources import DOMAIN_MAP, SOURCES
from footfall_core.ingest.validation import EventReader
from footfall_core.redaction import redact_uri
from footfall_core.storage.path import StoragePath
from footfall_core.types import Uri
from spark_jobs.build_sequences import SequenceOptions
from spark_jobs.committer import DatasetCommitter
from spark_jobs.domains import resolve_item_domains
from spark_jobs.item_index import index_items, replace_item_ids
from spark_jobs.read_events import BadRowPolicy, ParsedLog, read_events, stage_dataframe
from spark_jobs.recipes import RECIPES, LogSchema, RecipePlan
from spark_jobs.session import create_parallel_map, open_spark_session
from spark_jobs.settings import PrepareSettings
from spark_jobs.shard_statistics import compute_counts
from spark_jobs.write_dataset import write_items, write_sequences

logger = logging.getLogger(__name__)

# Each shard's task looks up its item indices in the item files, which saves a shuffle of every event. That
# costs more than the shuffle once the item count is this many times `events_per_shard`.
_MAX_LOOKUP_SHARDS = 2


def prepare_dataset(
    log: Any, source: str, recipe: str, output_uri: Uri, overrides: Mapping[str, Any], overwrite: bool
) -> Manifest:
    """Convert a raw log to a dataset.

    Args:
        log: A path or glob, a list of those, or a pandas, Polars, Arrow or Spark frame.
        source: A key of SOURCES.
        recipe: A key of RECIPES.
        output_uri: The dataset directory.
        overrides: Settings that override the defaults of `source` and `recipe`.
        overwrite: Whether to replace a dataset at `output_uri`.

    Returns:
        The committed manifest.
    """
    if source not in SOURCES:
        raise make_unknown_name_error("source", source, SOURCES)
    if recipe not in RECIPES:
        raise make_unknown_name_error("recipe", recipe, RECIPES)
    defaults = SOURCES[source].default_settings
    settings = RECIPES[recipe].settings_class.resolve(
        defaults.get("", {}), defaults.get(recipe, {}), overrides
    )
    committer = DatasetCommitter(StoragePath.from_uri(output_uri), overwrite)
    with committer.open_transaction(), contextlib.ExitStack() as exit_stack:
        manifest = _PrepareJob(source, recipe, settings, committer, exit_stack).run(log)
        committer.commit(manifest)
    return manifest


class _PrepareJob:
    """One execution of the pipeline. `exit_stack` releases its Spark session and cached DataFrames."""

    def __init__(
        self,
        source_name: str,
        recipe_name: str,
        settings: PrepareSettings,
        committer: DatasetCommitter,
        exit_stack: contextlib.ExitStack,
    ) -> None:
        self.source_name = source_name
        self.source = SOURCES[source_name]
        self.recipe_name = recipe_name
        self.recipe = RECIPES[recipe_name]
        self.settings = settings
        self.committer = committer
        self._exit_stack = exit_stack
        self._spark: SparkSession | None = None

    def run(self, log: Any) -> Manifest:
        """Write the dataset's files, and return the manifest to commit."""
        settings = self.settings
        log_files = self._list_log_files(log)
        domain_files = find_files([settings.domains.file], DOMAIN_MAP) if settings.domains.file else []
        parsed_log = self._read_log(log_files, read_categories=bool(domain_files or settings.domains.map))
        domain_table = self._read_domain_table(domain_files) if domain_files else None
        item_domains = resolve_item_domains(parsed_log.events, domain_table, settings.domains)

        log_schema = LogSchema(self.source, parsed_log.events.columns, parsed_log.behavior_counts)
        plan = self.recipe.create_plan(log_schema, settings)
        events, step_counts = self._apply_recipe(plan, parsed_log)
        items, domains = index_items(events, plan.target, item_domains, settings.domains, self._persist)

        event_count = step_counts[-1].events
        item_count = domains[-1].stop
        logger.info(
            f"Writing {event_count:,} events of {item_count:,} items to {self.committer.output_directory}"
        )
        item_files, item_event_histogram = write_items(items, item_count, self.committer)
        lookup_item_indices = item_count <= _MAX_LOOKUP_SHARDS * settings.events_per_shard
        if not lookup_item_indices:
            events = replace_item_ids(events, items)
        shards, statistics = write_sequences(
            _index_behaviors(events, plan.behaviors),
            self.committer,
            _create_sequence_options(settings, plan, domains),
            event_count=event_count,
            events_per_shard=settings.events_per_shard,
            item_files=item_files,
            lookup_item_indices=lookup_item_indices,
        )
        return Manifest(
            source=self.source_name,
            recipe=self.recipe_name,
            settings=_dump_redacted_settings(settings),
            protocol=f"{plan.protocol}; generated data" if settings.generated else plan.protocol,
            inputs=[InputFile(name=file.name, size=file.size) for file in log_files],
            rows=parsed_log.row_count,
            blank_rows=parsed_log.blank_row_count,
            bad_rows=parsed_log.bad_row_count,
            steps=step_counts,
            behaviors=plan.behaviors,
            log_behaviors=sorted(parsed_log.behavior_counts),
            target=plan.target,
            has_times="time" in events.columns,
            domains=domains,
            counts=compute_counts(statistics, item_event_histogram, plan.behaviors, domains),
            shards=shards,
            item_files=item_files,
            bad_row_files=parsed_log.bad_row_files,
        )

    def _get_spark(self) -> SparkSession:
        """Start Spark on first use, so that an invalid path or column fails without that delay."""
        if self._spark is None:
            self._spark = self._exit_stack.enter_context(open_spark_session())
        return self._spark

    def _list_log_files(self, log: Any) -> list[LogFile]:
        if isinstance(log, DataFrame):
            self._get_spark()  # joins the frame's session, and distributes the code that stages the frame
            return stage_dataframe(log, self.committer.staging_directory)
        return list_files(log, self.source, self.committer.staging_directory)

    def _read_log(self, files: Sequence[LogFile], read_categories: bool) -> ParsedLog:
        staged_files = self._stage_files(files, "log", self.settings.encoding)
        file_formats = detect_formats(staged_files, self.source, self.settings)
        if not file_formats:
            raise InputError("The input has no rows. Check the path.")
        unused_roles = [] if read_categories else ["category"]
        reader = EventReader.from_formats(file_formats, self.source, self.settings, unused_roles)
        if self.recipe.requires_times and "time" not in reader.roles:
            raise InputError(
                f"The {self.recipe_name} recipe splits by time, but the log has no time column. "
                "Use --recipe next-item."
            )
        total_bytes = sum(file_format.file.size for file_format in file_formats)
        file_noun = "file" if len(file_formats) == 1 else "files"
        logger.info(f"Reading {len(file_formats):,} {file_noun}, {total_bytes / 1e6:,.1f} MB")
        logger.info(file_formats[0].describe_columns(reader.roles))
        bad_row_policy = BadRowPolicy(self.settings.max_bad_rows, self.committer)
        parsed_log = self._parse_files(file_formats, reader, bad_row_policy)
        if not parsed_log.event_count:
            raise InputError(
                f"The input has no valid rows ({parsed_log.bad_row_count:,} are bad). Check the path."
            )
        return parsed_log

    def _read_domain_table(self, files: Sequence[LogFile]) -> DataFrame:
        source, read_settings = adapt_to_log_settings(
            DOMAIN_MAP, files, self.settings, self.settings.domains.encoding
        )
        try:
            staged_files = self._stage_files(files, "domains", read_settings.encoding)
            file_formats = detect_formats(staged_files, source, read_settings)
            if not file_formats:
                raise InputError(
                    f"{files[0].name} is empty. It needs the columns domain, and item or category."
                )
            reader = EventReader.from_formats(file_formats, source, read_settings, unused_roles=["behavior"])
            return self._parse_files(file_formats, reader, bad_row_policy=None).events
        except FootfallError as error:
            # Correct the hint: setting `encoding` would also change how the log is decoded.
            raise type(error)(str(error).replace(" encoding=", " domains.encoding=")) from None

    def _stage_files(self, files: Sequence[LogFile], subdirectory_name: str, encoding: str) -> list[LogFile]:
        def map_on_executors(function: Callable[[Any], Any], arguments: Sequence[Any]) -> Any:
            if not arguments:  # do not start Spark
                return []
            return create_parallel_map(self._get_spark())(function, arguments)

        return stage_files(
            files, self.committer.staging_directory / subdirectory_name, encoding, map_on_executors
        )

    def _parse_files(
        self, file_formats: Sequence[FileFormat], reader: EventReader, bad_row_policy: BadRowPolicy | None
    ) -> ParsedLog:
        parsed_log = read_events(
            self._get_spark(), file_formats, reader, self.settings.chunk_bytes, bad_row_policy
        )
        self._exit_stack.push(partial(_unpersist, parsed_log.events))
        return parsed_log

    def _apply_recipe(self, plan: RecipePlan, parsed_log: ParsedLog) -> tuple[DataFrame, list[StepCount]]:
        """Return the events after the last step, and the event count after each step."""
        events = parsed_log.events.drop("domain", "category")
        step_counts = [StepCount(step="valid rows", events=parsed_log.event_count)]
        for step in plan.steps:
            input_count = step_counts[-1].events
            logger.info(f"{input_count:>15,} events; next: {step.name}")
            events = step.transform(events)
            if step.shuffles:
                events = self._persist(events)
            output_count = events.count() if step.empty_result_hint else input_count
            if not output_count:
                raise SettingsError(
                    f'The step "{step.name}" leaves none of {input_count:,} events. {step.empty_result_hint}.'
                )
            step_counts.append(StepCount(step=step.name, events=output_count))
        return events, step_counts

    def _persist(self, frame: DataFrame) -> DataFrame:
        """Cache `frame` until the job ends."""
        self._exit_stack.push(partial(_unpersist, frame))
        return frame.persist()


def _unpersist(frame: DataFrame, error_type: type[BaseException] | None, *_: Any) -> None:
    # After any other exception, the JVM may have exited.
    if error_type is None or issubclass(error_type, FootfallError):
        frame.unpersist()


def _index_behaviors(events: DataFrame, behaviors: list[str]) -> DataFrame:
    behavior_index = F.array_position(F.array(*map(F.lit, behaviors)), F.col("behavior")) - 1
    return events.withColumn("behavior", behavior_index.cast("byte"))


def _create_sequence_options(
    settings: PrepareSettings, plan: RecipePlan, domains: list[Domain]
) -> SequenceOptions:
    return SequenceOptions(
        by_session=settings.sequence == "session",
        session_gap_microseconds=settings.session_gap_microseconds,
        target_behavior=None if plan.target is None else plan.behaviors.index(plan.target),
        input_ends_at_target=plan.input_ends_at_target,
        domain_starts=[domain.start for domain in domains],
    )


def _dump_redacted_settings(settings: PrepareSettings) -> dict[str, Any]:
    values = settings.model_dump()
    if settings.domains.file:
        values["domains"]["file"] = redact_uri(settings.domains.file)
    return values
