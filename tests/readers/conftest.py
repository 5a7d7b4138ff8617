import numpy as np
import pandas as pd
import pytest

from scpost_core.readers import Columns, Upload, read_pilot


@pytest.fixture
def read():
    """Read one or two tables, each given as text or bytes."""

    def read(*tables, **columns):
        data = [table.encode() if isinstance(table, str) else table for table in tables]
        uploads = map(Upload, ("pilot.csv", "other.csv"), data, strict=False)
        return read_pilot(*uploads, columns=Columns(**columns))

    return read


@pytest.fixture
def cells():
    """Twelve cells of three samples. The first PC is the row's position plus a half."""
    return pd.DataFrame(
        {
            "cell": [f"c{number}" for number in range(12)],
            "sample": np.repeat(["s10", "s2", "s1"], 4),
            "batch": ["a", "b"] * 6,
            "condition": np.repeat(["Sjögren", "Sjögren", "healthy"], 4),
            "state": ["T cell", "T cell", "T cell", "B"] * 2 + ["B"] * 4,
            "PC1": np.arange(12) + 0.5,
            "PC2": -np.arange(12) / 8,
        }
    )


@pytest.fixture
def counts():
    """Those cells by six genes."""
    return np.outer(np.arange(1, 13), np.arange(1, 7)) % 5
