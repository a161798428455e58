"""Telling ids, dates and free text from features. In doubt a column stays at home."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

import numpy as np

MOST_LEVELS = 200

_PERSON = (
    "patient|pat|pt|subject|subj|participant|person|case|record|rec|sample|specimen|chart|customer"
    "|client|member|user|account|study|hospital|admission|encounter|insurance|serial|nhs"
)
_ID_NAME = re.compile(
    r"(.* )?(id|ids|uuid|guid|mrn|ssn|pid|identifier|barcode|pseudonym|u?subjid|hadm)( .*)?"
    rf"|{_PERSON}|(.* )?({_PERSON}) ?(id|no|nr|num|number|code|key|ref|#)"
)
_COUNTER_NAME = re.compile(r"unnamed \d+|idx|index|row( ?(no|nr|num|number))?|no|nr|#")
_PERSONAL_NAME = re.compile(
    r"((first|last|full|given|family|middle|sur|fore|patient|vor|nach) ?)?name|initials"
    r"|surgeon|doctor|physician|nurse|consultant|(.* )?(address"
    r"|e ?mail|(tele)?phone|zip( ?code)?|post(al)? ?code|notes?|comments?|remarks?|free ?text)"
    r"( .*)?"
)
_DATE_NAME = re.compile(
    r"(.* )?(date|dob|birthday|birthdate|datetime|timestamp|datum)( .*)?|born"
    r"|(birth|death|admit|admission|discharge|visit|start|end|dx|diagnosis)date"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"\d{{1,4}}([-./])\d\d?\1\d{{1,4}}\b|(19|20)\d\d[-/]\d\d$|\d\d?[-. ]*{_MONTH}[-, ]*\d\d"
    rf"|{_MONTH}[- ]+(\d\d?(st|nd|rd|th)?,? )?\d\d|\d\d?:\d\d:\d\d|\d{{4}} ?[年년]",
    re.IGNORECASE,
)
_NAMES_SOMEONE = re.compile(
    r"@|^(dr|prof|mr|mrs|ms|miss)\b\.? |^[^\W\d]+[-_/ ]?\d{3,}|\d{6}", re.IGNORECASE
)
_WITH_UNIT = re.compile(r"[$€£][\d.,]+|[\d.,]*\d ?(%|[a-z/]{2,})|\d{1,3}(,\d{3})+", re.IGNORECASE)
_FLAG_WORDS = {"0", "1", "no", "yes", "n", "y", "true", "false"}
_FEWEST_TO_JUDGE = 8
_LONG_NUMBER = 10_000
_EPOCH_SECONDS = (6e8, 2.6e9)


def is_date(text: str) -> bool:
    return _DATE.match(text) is not None


def is_prose(text: str) -> bool:
    return len(text) > 40 or len(text.split()) > 4 or _NAMES_SOMEONE.search(text) is not None


def reason_by_name(name: str) -> str | None:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    words = " ".join(re.findall(r"[^\W_]+|#", words)).casefold()
    for reason, pattern in (
        ("id", _ID_NAME),
        ("row number", _COUNTER_NAME),
        ("date", _DATE_NAME),
        ("personal or free text", _PERSONAL_NAME),
    ):
        if pattern.fullmatch(words):
            return reason
    return None


def belies_name(reason: str, cells: Collection[str]) -> bool:
    """Whether a column is a flag or a measurement, whatever `reason` its name gives."""
    are_fractions = (
        sum(re.fullmatch(r"-?\d{1,4}\.\d+", cell) is not None for cell in cells) > len(cells) / 2
    )
    are_flags = len(set(cells)) == 2 and {cell.casefold() for cell in cells} <= _FLAG_WORDS
    return (are_flags and len(cells) >= _FEWEST_TO_JUDGE) or (
        are_fractions and reason == "row number"
    )


def reason_by_levels(counts: Mapping[str, int] | None) -> str | None:
    """Why a column of text is no category. None for `counts` is more than MOST_LEVELS."""
    if counts is None:
        return "ids or free text"
    if sum(_WITH_UNIT.fullmatch(level) is not None for level in counts) > max(
        len(counts) / 2, _FEWEST_TO_JUDGE
    ):
        return "numbers with units or thousands marks, which must be removed"
    if any(map(is_date, counts)):
        return "date"
    n_filled, n_single = sum(counts.values()), sum(count == 1 for count in counts.values())
    hardly_repeats = len(counts) > max(min(n_filled / 2, 10), n_filled / 5, 2) or n_single > max(
        len(counts) / 2, 3
    )
    if hardly_repeats or any(map(is_prose, counts)):
        return "ids or free text"
    return {0: "empty", 1: "one level"}.get(len(counts))


def _are_calendar_days(whole: np.ndarray) -> bool:
    year, month, day = whole // 10_000, whole // 100 % 100, whole % 100
    return bool(
        ((year >= 1880) & (year <= 2100) & (month >= 1) & (month <= 12) & (day <= 31)).all()
    )


def reason_by_numbers(sample: np.ndarray, n: int) -> str | None:
    """Why a column of numbers is no measurement, from a `sample` of its `n` rows in order."""
    values = sample[~np.isnan(sample)]
    if not len(values):
        return "empty"
    are_moments = _EPOCH_SECONDS[0] < values.min() and values.max() < _EPOCH_SECONDS[1]
    are_whole = 0 <= values.min() < values.max() and (values == np.round(values)).all()
    n_distinct = len(np.unique(values)) if are_moments or are_whole else 0
    is_varied = n_distinct >= _FEWEST_TO_JUDGE
    if is_varied and are_moments:
        return "id or date"
    if not are_whole:
        return None
    if _are_calendar_days(values):
        return "date"
    low, high = np.quantile(values, [0.1, 0.9])
    # Amounts and blood counts are rounded, or range over several lengths.
    if is_varied and low >= _LONG_NUMBER and high < 30 * low and (values % 5).any():
        return "id"
    # Measurements that never repeat would have to be spread far more thinly than this.
    span, pairs = np.ptp(values) + 1, len(values) ** 2 / 2
    is_unique = len(values) >= _FEWEST_TO_JUDGE and n_distinct == len(values)
    if is_unique and (
        span <= 1.05 * n or pairs / span > 7 or ((np.diff(values) > 0).all() and span < 20 * n)
    ):
        return "id"
    return None
