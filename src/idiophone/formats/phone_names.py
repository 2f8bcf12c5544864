"""The many spellings of a phone."""

# ruff: noqa: RUF001 - IPA letters look like Latin ones

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from idiophone.core.alignment import ARPABET

ARPABET_SHARE = 0.8  # of a file's distinct labels, above which the rest are additions to ARPAbet, not another alphabet

_SILENCE = re.compile(r"|!?sil\d?|silent|silence|sp|pau|pause|h#|#|_|<(eps|sil|p:?|/?s)>", re.IGNORECASE)
_NOISE = re.compile(r"spn|nsn|noise|brth|epi|[bdgptk]cl|<.+>|\[.{2,}\]|\{.{2,}\}|\+.+\+", re.IGNORECASE)
_LONGER_ARPABET = {
    "AX": "AH", "AX-H": "AH", "AXR": "ER", "IX": "IH", "UX": "UW", "EL": "L", "EM": "M", "EN": "N", "NX": "N",
    "ENG": "NG", "HV": "HH", "WH": "W", "DX": "T", "Q": "T",
}  # fmt: skip
# English in IPA once length, stress and diacritics are gone. Taps and glottal stops count as T.
_IPA = {
    "AA": "ɑ ɒ a", "AE": "æ", "AH": "ə ʌ ɐ", "AO": "ɔ", "AW": "aw aʊ", "AY": "aj aɪ", "EH": "ɛ", "ER": "ɚ ɝ ɜ",
    "EY": "ej eɪ e", "IH": "ɪ ɨ ᵻ", "IY": "i", "OW": "ow oʊ əw əʊ o", "OY": "ɔj ɔɪ", "UH": "ʊ", "UW": "u ʉ",
    "B": "b", "CH": "tʃ ʧ", "D": "d ɖ", "DH": "ð", "F": "f", "G": "ɡ g ɟ", "HH": "h ɦ", "JH": "dʒ ʤ", "K": "k c",
    "L": "l ɫ ʎ", "M": "m ɱ", "N": "n ɲ", "NG": "ŋ", "P": "p", "R": "ɹ r ɻ", "S": "s", "SH": "ʃ", "T": "t ʈ ɾ ʔ",
    "TH": "θ", "V": "v ʋ", "W": "w ʍ", "Y": "j", "Z": "z", "ZH": "ʒ",
}  # fmt: skip
_FROM_IPA = {symbol: phone for phone, symbols in _IPA.items() for symbol in symbols.split()}
# Marks that change which phoneme this is: a palatal h, a nasal tap, and the dental stops that stand for "th".
_FROM_MARKED_IPA = {"ç": "HH", "ɾ̃": "N", "t̪": "TH", "d̪": "DH"}


def is_silence(label: str) -> bool:
    return bool(_SILENCE.fullmatch(label.strip()))


@lru_cache(1 << 14)
def bare_phone(label: str) -> str:
    """A label without its triphone or HTS context and its Kaldi position. Empty for silence and noise."""
    label = unicodedata.normalize("NFC", label.strip())
    if not _NOISE.fullmatch(label) and label.upper() not in _LONGER_ARPABET:
        centre = re.fullmatch(r"(?:[^-+]+-)?([^-+]+)(?:\+.+)?", label)
        label = re.sub(r"(?<=.)_[BIES]$", "", centre[1] if centre else label)
    return "" if is_silence(label) or _NOISE.fullmatch(label) else label


def _unstressed(phone: str) -> str:
    return re.sub(r"(?<=[A-Z])[012]$", "", phone.upper())


def _from_arpabet(phone: str) -> str | None:
    plain = _unstressed(phone)
    return plain if plain in ARPABET else _LONGER_ARPABET.get(plain)


def _from_ipa(phone: str) -> str | None:
    letters = (each for each in unicodedata.normalize("NFD", phone) if unicodedata.category(each) not in ("Mn", "Lm"))
    return _FROM_MARKED_IPA.get(phone) or _FROM_IPA.get("".join(letters))


def own_inventory(phones: Iterable[str]) -> tuple[str, ...]:
    """All of ARPAbet if the bare phones are written in it; otherwise the phones as they are, with case and tones."""
    distinct = set(phones)
    known = {phone: plain for phone in distinct if (plain := _from_arpabet(phone))}
    has_vowel = any(plain[0] in "AEIOU" for plain in known.values())  # consonants look alike in most alphabets
    if has_vowel and len(known) >= ARPABET_SHARE * len(distinct):
        return ARPABET + tuple(sorted({_unstressed(phone) for phone in distinct - known.keys()}))
    return tuple(sorted(distinct))


def phone_index(phone: str, inventory: tuple[str, ...]) -> int | None:
    """A bare phone's place in an inventory. Case and digits are ignored only if the inventory makes no use of them."""
    spellings: list[str | None] = [phone]
    if set(ARPABET) <= set(inventory):
        spellings += [_unstressed(phone), _from_arpabet(phone), _from_ipa(phone)]
    else:
        whole = "".join(inventory)
        plain = phone if re.search(r"\d", whole) else phone.rstrip("012")
        spellings += [plain, *(fold(plain) for fold in (str.lower, str.upper) if fold(whole) == whole)]
    return next((inventory.index(spelling) for spelling in spellings if spelling and spelling in inventory), None)
