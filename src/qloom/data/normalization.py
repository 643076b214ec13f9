"""Matching the spellings that different programs give one name, category or label."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

# Missing values among numbers and dates, in lower case.
MISSING_MARKERS = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "<na>", "nat", "null", "none", "missing", "unknown"}
    | {"n.a", "k.a.", "(null)", "\\n", "undefined", "unk", "not available", "not recorded"}
    | {"?", ".", "..", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"}
    | {"#nv", "#n/d", "#n/b", "#wert!", "#valeur!", "#valor!", "#¡valor!", "#¡div/0!"}
)
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+([eE][+-]?\d{1,3})?|[eE][+-]\d{1,3})?")


def normalize_text(text: str) -> str:
    """Return `text` with composed accents, and with single spaces between words only."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def get_match_key(text: str) -> Decimal | str:
    """Return a key that is equal for spellings that differ in letter case or number format."""
    text = normalize_text(text)
    return Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else text.casefold()


def match_spellings(values: Iterable[str], valid_values: Iterable[str]) -> list[str]:
    """Replace each value by the one of `valid_values` that has its match key.

    A spreadsheet turns "007" into "7" and "true" into "TRUE". A value that matches no valid value,
    or several, is unchanged.
    """
    spellings = defaultdict(list)
    for spelling in (valid_set := set(valid_values)):
        spellings[get_match_key(spelling)].append(spelling)
    candidates = ((v, () if v in valid_set else spellings[get_match_key(v)]) for v in values)
    return [matches[0] if len(matches) == 1 else value for value, matches in candidates]


def split_words(name: str) -> list[str]:
    """Return the lower-case words of a name in snake case, camel case or plain text."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
