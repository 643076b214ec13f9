"""The check that a stored file is in a format that this release can read."""

from qloom.errors import InputError


def check_format_version(path: object, actual: int, latest: int) -> None:
    """Raise InputError if the format version of the file at `path` is above `latest`."""
    if actual > latest:
        raise InputError(
            f"{path} has format version {actual}, and this qloom reads up to {latest}. "
            "Upgrade qloom."
        )
