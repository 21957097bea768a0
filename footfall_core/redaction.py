"""Removal of credentials from the URIs in messages."""

import re
from urllib.parse import urlsplit

# Matches a URI after its "://" in running text, without any punctuation that follows the URI.
_URI_AFTER_SCHEME = re.compile(r"""(?<=\w://)\S*[^\s'"),.:;]""")


def redact(text: str) -> str:
    """Remove the user information and the query from each URI in `text`. Whitespace ends a URI."""
    return _URI_AFTER_SCHEME.sub(lambda match: _extract_host_and_path(match[0]), text)


def redact_uri(uri: str) -> str:
    """Remove the user information and the query from one URI, which may contain whitespace."""
    scheme, separator, remainder = uri.partition("://")
    return scheme + separator + _extract_host_and_path(remainder)


def _extract_host_and_path(remainder: str) -> str:
    """Return `host:port/path` from the text of a URI after "://"."""
    # An unescaped "/", "?" or "#" in a password ends the authority early, before its "@".
    while not _has_valid_authority(remainder):
        if "@" not in remainder:
            return remainder.partition("?")[0]
        remainder = remainder.partition("@")[2]
    components = urlsplit(f"//{remainder}", allow_fragments=False)
    return components.netloc.rpartition("@")[2] + redact(components.path)


def _has_valid_authority(remainder: str) -> bool:
    try:
        components = urlsplit(f"//{remainder}")
        return components.port is not None or not components.netloc.endswith(":")
    except ValueError:
        return False
