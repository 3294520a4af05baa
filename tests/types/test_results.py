import enum
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel

from hotplug.types.base import decode, encode
from hotplug.types.results import jsonable

SALES = pd.DataFrame({"city": ["Oslo", "Oslo", "Rome"], "sold": [1, 2, 4]})


@dataclass
class Total:
    value: Any


class Report(BaseModel):
    value: Any


class Speed(enum.StrEnum):
    FAST = "fast"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({np.int64(1): np.array([[1, 2]]), "ok": np.True_}, {"1": [[1, 2]], "ok": True}),
        ([np.float32(0.1), np.float64("nan"), np.str_("a")], [0.1, None, "a"]),
        (np.array(["2027-01-02", "NaT"], "datetime64[ns]"), ["2027-01-02T00:00:00", None]),
        (SALES.head(1), [{"city": "Oslo", "sold": 1}]),
        (SALES.groupby("city").sum(), [{"city": "Oslo", "sold": 3}, {"city": "Rome", "sold": 4}]),
        (SALES.groupby("city").sold.sum(), {"Oslo": 3, "Rome": 4}),
        (SALES.set_index("city").sold.head(2), [{"city": "Oslo", "sold": 1}, {"city": "Oslo", "sold": 2}]),
        ([SALES.sold, SALES.columns, SALES.city.unique()], [[1, 2, 4], ["city", "sold"], ["Oslo", "Rome"]]),
        ([pd.NA, pd.NaT, pd.Timestamp("2027-01-02")], [None, None, "2027-01-02T00:00:00"]),
        (pd.Series([1], [pd.Period("2027-01")]), {"2027-01": 1}),
        ([Total(np.int8(1)), Report(value=np.int8(2))], [{"value": 1}, {"value": 2}]),
        ({"a\ud83d": "\ude00b \ud83d\ude00"}, {"a\ufffd": "\ufffdb 😀"}),
        (type("Scraped", (str,), {})("\ud83d"), "\ufffd"),
        ([Total("\ud83d"), Report(value="\ud83d")], [{"value": "\ufffd"}] * 2),
        ({Speed.FAST: map(np.int64, "12"), "bom": "\ufeffé"}, {"fast": [1, 2], "bom": "\ufeffé"}),
    ],
)
def test_results_become_json(value, expected):
    assert decode(encode(jsonable(value))) == expected


def test_what_json_cannot_hold_is_refused_with_the_cause():
    loop = []
    loop.append(loop)

    for value, cause in [(object(), "type object"), (loop, "contains itself"), (SALES[["sold", "sold"]], "same name")]:
        with pytest.raises(ValueError, match=cause):
            jsonable(value)
