"""Normalise labels, and detect near-duplicates: labels that differ only in spelling or by rounding."""

import re
import unicodedata
from collections.abc import Collection, Hashable, Iterable

import numpy as np
import pandas as pd

from bayesrule._display import format_items
from bayesrule._types import Array
from bayesrule.inputs.arrays import MAX_EXACT_INTEGER

# A ``str.translate`` table that deletes zero-width characters, the soft hyphen and the byte-order mark.
INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\u200b\u200c\u200d\u200e\u200f\u2060\u00ad\ufeff"))
# ANSI colour codes and HTML tags.
MARKUP = re.compile(r"\x1b\[[\d;]*m|</?[a-z]+>")
# Quotes or Markdown emphasis around at least one letter or digit. "***" alone is a rating.
QUOTED_TEXT = re.compile(r"""([*_`"']+)(.*[^\W_].*)\1""")
# Most labels match this, and need only lower-casing. Full normalisation takes ten times as long as the match.
ASCII_WORDS = re.compile(r"[A-Za-z0-9]++(?:[ _.:/@-][A-Za-z0-9]++)*+")
# The relative error of a few floating-point operations, as between 0.1 + 0.2 and 0.3.
ROUNDING_TOLERANCE = 8 * np.finfo(float).eps
# Integer identifiers have at most 64 bits.
MAX_IDENTIFIER = 2.0**64


def normalize_label(label: Hashable) -> str:
    """Return a label as case-folded NFKC text, without extra spaces, markup, quotes or trailing punctuation."""
    text = str(label)
    if ASCII_WORDS.fullmatch(text):
        return text.lower()
    text = unicodedata.normalize("NFKC", text).translate(INVISIBLE_CHARACTERS).casefold()
    text = " ".join((MARKUP.sub("", text) or text).split())
    if match := QUOTED_TEXT.fullmatch(text):
        text = match[2]
    return text.rstrip(".,;") or text


def is_blank(labels: pd.Index) -> Array:
    """Return a mask of the strings that are empty once normalised. They count as missing values."""
    # Normalisation never removes a leading letter or digit, so such labels skip it.
    mask = [isinstance(text, str) and not text[:1].isalnum() and not normalize_label(text) for text in labels.tolist()]
    return np.array(mask, dtype=bool)


def cast_integer_labels(labels: pd.Index) -> pd.Index:
    """Return float labels as int64 if all are integers. pandas stores integers beside a missing value as floats."""
    if labels.dtype.kind == "f" and (labels % 1 == 0).all() and (abs(labels) <= MAX_EXACT_INTEGER).all():
        return labels.astype(np.int64)
    return labels


def sort_labels(labels: pd.Index) -> pd.Index:
    """Return unique labels sorted. Strings sort by their NFC form, so the encoding of accents does not matter."""
    if labels.inferred_type == "string":
        return labels.sort_values(key=lambda text: text.str.normalize("NFC"))
    return pd.factorize(labels, sort=True)[1]


def validate_distinct_labels(name: str, labels: pd.Index, remedy: str, *declared: Collection[Hashable]) -> None:
    """Raise if the unique ``labels`` of the argument ``name`` have near-duplicates, as "a" and "A " or 1 and "1" are.

    Labels that are in the same ``declared`` collection are known to differ. ``remedy`` says how to declare them.
    """
    validate_float_labels(name, labels, remedy, *declared)
    if labels.dtype.kind in "biufMm":
        return
    normalised = list(map(normalize_label, labels.tolist()))
    if len(set(normalised)) == len(labels):
        return
    spellings = pd.Series(normalised, dtype=object)
    repeated = spellings[spellings.duplicated(keep=False)]
    for indices in repeated.groupby(repeated).groups.values():
        if not _is_declared(labels[indices], declared):
            raise ValueError(
                f"{name} has labels that differ only in spaces, case, stray marks, Unicode form or type: "
                f"{_format_near_duplicates(labels[indices])}. Spell them alike or, if they do differ, {remedy}."
            )


def validate_float_labels(name: str, labels: pd.Index, remedy: str, *declared: Collection[Hashable]) -> None:
    """Raise if rounding may have merged two float labels, or split one, as into 0.3 and 0.1 + 0.2 or float32(0.3).

    The arguments are those of ``validate_distinct_labels``.
    """
    if labels.dtype.kind != "f":
        return
    values = np.sort(labels.to_numpy(dtype=float))
    for value in values[(np.abs(values) >= MAX_EXACT_INTEGER) & (np.abs(values) <= MAX_IDENTIFIER)].tolist():
        is_round = float(f"{value:.6g}") == value  # a quantity such as 1e17 is not an identifier
        if not is_round and not _is_declared([value], declared):
            raise ValueError(
                f"{name} has long identifiers stored as floats, such as {value!r}, so different ones may have merged. "
                'Read them as text, or with dtype="Int64".'
            )
    with np.errstate(over="ignore", under="ignore"):
        as_float32 = values.astype(np.float32)
        is_within_rounding = np.diff(values) <= ROUNDING_TOLERANCE * np.abs(values[:-1])
    for index in np.flatnonzero(is_within_rounding | (as_float32[:-1] == as_float32[1:])):
        pair = values[index : index + 2].tolist()
        is_float32_copy = set(pair) == {float(as_float32[index]), float(str(as_float32[index]))}
        are_integers = all(value.is_integer() for value in pair)  # distinct identifiers may be this close
        if (is_within_rounding[index] or is_float32_copy) and not are_integers and not _is_declared(pair, declared):
            raise ValueError(
                f"{name} has labels that differ only by rounding: {pair[0]!r}, {pair[1]!r}. Convert them to float64 "
                f"and round them or, if they do differ, {remedy}."
            )


def _is_declared(labels: Collection[Hashable], declared: Iterable[Collection[Hashable]]) -> bool:
    return any(all(label in collection for label in labels) for collection in declared)


def _format_near_duplicates(labels: pd.Index) -> str:
    """List the labels, with escaped code points if two Unicode forms would look the same in print."""
    printed = {unicodedata.normalize("NFC", repr(label)) for label in labels.tolist()}
    return format_items(labels) if len(printed) == len(labels) else ", ".join(map(ascii, labels.tolist()))
