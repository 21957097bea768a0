"""The exception classes and the helpers that format their messages."""

import pickle

import pytest

import footfall
from footfall_core import errors
from footfall_core.errors import FootfallError, SettingsError, make_unknown_name_error, quote

ERROR_CLASSES = [
    value for value in vars(errors).values() if isinstance(value, type) and issubclass(value, Exception)
]


@pytest.mark.parametrize("error_class", ERROR_CLASSES)
def test_error_class_is_public_redacted_and_picklable(error_class):
    assert issubclass(error_class, FootfallError)
    assert getattr(footfall, error_class.__name__) is error_class
    restored_error = pickle.loads(pickle.dumps(error_class("Cannot reach http://me:secret@host/a?token.")))
    assert type(restored_error) is error_class
    assert str(restored_error) == "Cannot reach http://host/a."


@pytest.mark.parametrize(
    ("name", "expected_hint"), [("Sasrek", 'Did you mean "sasrec"?'), ("xyz", "Choose from: sasrec, caser.")]
)
def test_make_unknown_name_error_suggests_choices(name, expected_hint):
    error = make_unknown_name_error("model", name, ["sasrec", "caser"])
    assert isinstance(error, SettingsError)
    assert str(error) == f'Unknown model "{name}". {expected_hint}'


def test_quote_escapes_and_truncates():
    assert quote("a\x1b[2J") == r'"a\x1b[2J"'
    assert quote("a" * 61) == f'"{"a" * 60}..."'


def test_quote_redacts_before_truncating():
    assert quote(f"http://me:{'p' * 80}@host/a") == '"http://host/a"'
