"""The settings of `footfall prepare`. docs/settings.md is generated from their docstrings."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    field_validator,
    model_validator,
)

from footfall_core.ingest.settings import Encoding, ReadSettings
from footfall_core.settings import Settings, StringList

Fraction = Annotated[float, Field(gt=0, lt=1)]


class DomainSettings(Settings):
    """The assignment of items to domains. In order of precedence: `file`, `map`, the log's column."""

    file: str | None = None
    """A table with the columns `domain`, and `item` or `category`."""
    encoding: Encoding | None = None
    """The encoding of `file`. By default UTF-8 if the file is valid UTF-8, else the log's `encoding`."""
    map: dict[str, str] = Field(default_factory=dict)
    """Maps values of the `domain` column, or else of `category`, to domains: `domains.map.VALUE=NAME`."""
    other: str | None = None
    """The domain of the items that have no other. Without it, such an item is an error."""
    prefer: StringList = Field(default_factory=list)
    """The domains that take precedence for an item in several domains, in priority order."""
    rule: Literal["error", "majority"] = "error"
    """For a conflict that `prefer` does not resolve: fail, or select the domain with the most rows."""


class PrepareSettings(ReadSettings):
    """The settings that all recipes share."""

    max_bad_rows: NonNegativeInt = 0
    """The number of malformed rows to skip before failing. They are saved as `bad-rows-*.jsonl`."""
    behaviors: StringList | None = None
    """The behaviors to keep, such as `view,buy`, or `all`. By default all, unless the source selects some."""
    sequence: Literal["user", "session"] = "user"
    """Create one sequence for each user, or one for each session."""
    session_gap_minutes: PositiveFloat = 30
    """A longer gap between two events starts a session, unless the log has a session column."""
    domains: DomainSettings = DomainSettings()
    """The assignment of items to domains."""
    generated: bool = False
    """Label the data as generated in every result."""
    events_per_shard: PositiveInt = 4_000_000
    """The average number of events in a shard. A writing task needs about 250 bytes for each event."""
    chunk_bytes: PositiveInt = 32 << 20
    """The number of input bytes that one task parses."""

    @property
    def session_gap_microseconds(self) -> int:
        return round(self.session_gap_minutes * 60e6)

    @field_validator("behaviors")
    @classmethod
    def _normalize_behaviors(cls, names: list[str] | None) -> list[str] | None:
        if names is None:
            return None
        return [name.strip().lower() for name in names]


class TargetRecipeSettings(PrepareSettings):
    """The settings of the recipes that predict one behavior."""

    target: Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)] | None = None
    """The behavior to predict. By default `buy`, or the log's only behavior."""


class FullRecipeSettings(TargetRecipeSettings):
    """The settings of `--recipe full`."""

    validation_cut: Fraction = 0.9
    """The fraction of events, in time order, after which validation starts."""
    test_cut: Fraction = 0.95
    """The fraction of events, in time order, after which test starts."""

    @model_validator(mode="after")
    def _validate_cut_order(self) -> Self:
        if self.validation_cut >= self.test_cut:
            raise ValueError(
                f"validation_cut={self.validation_cut} must be less than test_cut={self.test_cut}"
            )
        return self


class BarRecipeSettings(TargetRecipeSettings):
    """The settings of `--recipe bar`."""

    min_item_purchases: NonNegativeInt = 5
    """Drop the items with fewer target events. The default is 10 for `ub` and 20 for `tmall`."""
    min_user_purchases: NonNegativeInt = 5
    """Drop the sequences with fewer target events. The default is 10 for `tmall`."""
    protocol: Literal["harder", "easier"] = "harder"
    """A case's input ends at the previous target event (`harder`), or just before the target (`easier`)."""


class DsHrnnRecipeSettings(PrepareSettings):
    """The settings of `--recipe ds-hrnn`."""

    min_length: PositiveInt = 10
    """Drop the sequences with fewer events."""
    held_out: PositiveInt = 5
    """The number of events to hold out at the end of each sequence."""

    @model_validator(mode="after")
    def _validate_training_length(self) -> Self:
        if self.held_out >= self.min_length:
            raise ValueError(f"held_out={self.held_out} must be less than min_length={self.min_length}")
        return self
