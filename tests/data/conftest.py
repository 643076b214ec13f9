import pandas as pd
import pytest


@pytest.fixture
def save_file(tmp_path):
    """Return a function that writes text, bytes or a DataFrame to a file, and returns its path."""

    def write_file(content, name="table.csv"):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write_file
