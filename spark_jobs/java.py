"""Check the Java installation without importing PySpark."""

import os
import re
import shutil
import subprocess

from footfall_core.errors import ResourceError

_MIN_JAVA_VERSION = 17
_INSTALL_HINT = (
    f"Spark needs Java {_MIN_JAVA_VERSION} or newer: "
    "install it (Debian: openjdk-17-jre-headless), or set JAVA_HOME."
)


def require_java() -> None:
    """Raise ResourceError if the `java` executable that Spark would start is missing or too old."""
    java_home = os.environ.get("JAVA_HOME")
    executable = shutil.which(os.path.join(java_home, "bin", "java") if java_home else "java")
    if executable is None:
        raise ResourceError(f"Java was not found. {_INSTALL_HINT}")
    version_output = subprocess.run([executable, "-version"], capture_output=True, text=True).stderr
    version_match = re.search(r'version "(?:1\.)?(\d+)', version_output)
    if version_match and int(version_match[1]) < _MIN_JAVA_VERSION:
        raise ResourceError(f"{executable} is Java {version_match[1]}. {_INSTALL_HINT}")
