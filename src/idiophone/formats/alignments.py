"""One recording's phones and words from its alignment file, whichever format that has."""

import re
from pathlib import Path

from idiophone.core.errors import InputError
from idiophone.core.recording import Recording
from idiophone.formats.ctm import Ctm, ctm_word, parse_ctm
from idiophone.formats.htk_labels import is_mlf, parse_labels, parse_mlf
from idiophone.formats.text import NUMBER, cached_by_file, folded, located, numbered_lines, quoted, read_text, some
from idiophone.formats.textgrid import Tier, is_textgrid, parse_textgrid, split_tier_name
from idiophone.formats.tokens import Token, Tokens, entry_name


def read_tokens(recording: Recording) -> tuple[Tokens, str]:
    """What `recording.alignment` holds for the recording, and the name under which it was found."""
    if recording.alignment is None:
        raise InputError(f"{recording.id}: has no alignment; name its file in the alignment column")
    path = Path(recording.alignment)
    content = _read_file(path)
    with located(path):
        if isinstance(content, Tokens):
            return content, path.stem
        if isinstance(content, list):
            return _from_tiers(content, recording), path.stem
        name = entry_name(content, _names(recording))
        entry = content[name]
        return entry if isinstance(entry, Tokens) else _from_channels(entry, recording, name), name


def _names(recording: Recording) -> list[str]:
    file = recording.path
    names = [recording.id, file.stem, file.name, f"{file.parent.name}/{file.stem}", str(file.parent / file.stem)]
    return [spelling for name in names for spelling in (name, ctm_word(name))]


@cached_by_file
def _read_file(path: Path) -> list[Tier] | Ctm | dict[str, Tokens] | Tokens:
    text = read_text(path)
    if is_textgrid(text) or path.suffix.lower() == ".textgrid":
        with located(path):
            return [tier for tier in parse_textgrid(text) if not tier.holds_points]
    if is_mlf(text):
        return parse_mlf(text, path)
    _, first = next(numbered_lines(text), (0, ""))
    if not first:
        raise InputError(f"{path}: is empty")
    if path.suffix.lower() == ".ctm" or re.match(rf"\S+\s+\w\s+{NUMBER}\s+{NUMBER}\s+\S", first[:999]):
        return parse_ctm(text, path)
    return parse_labels(text, path)


def _from_channels(channels: dict[str, list[Token]], recording: Recording, name: str) -> Tokens:
    # Aligners write channel 1 for whatever they were given, so under the recording's own id a lone channel is right.
    if len(channels) == 1 and (recording.channel is None or name == ctm_word(recording.id)):
        return Tokens(tuple(*channels.values()))
    if recording.channel is None:
        raise InputError(f"has the channels {some(channels)} for {quoted(name)}, so choose one with channel=")
    for spelling in (str(recording.channel - ("0" in channels)), chr(ord("A") + recording.channel - 1)):
        if spelling in channels:
            return Tokens(tuple(channels[spelling]))
    raise InputError(f"has no channel {recording.channel} for {quoted(name)}, only {some(channels)}")


def _from_tiers(tiers: list[Tier], recording: Recording) -> Tokens:
    def tiers_of(kind: str, owner: str | None) -> list[Tier]:
        named = ((tier, *split_tier_name(tier.name)) for tier in tiers)
        return [tier for tier, who, what in named if what == kind and (owner is None or folded(who) == folded(owner))]

    if recording.tier:
        named = [tier for tier in tiers if folded(tier.name) == folded(recording.tier)]
        # Where `tier` chose someone's turns, a tier of everybody's phones serves too.
        found = tiers_of("phones", recording.tier) or named or (tiers_of("phones", "") if recording.spans else [])
    else:
        own = tiers_of("phones", recording.speaker) if recording.speaker else []
        found = own or tiers_of("phones", None) or (tiers_of("", None) if len(tiers) == 1 else [])
    if len(found) != 1:
        wanted = f"tier {quoted(recording.tier)}" if recording.tier else "phones tier"
        problem = f"has {'more than one' if found else 'no'} {wanted}"
        raise InputError(f"{problem}; choose one of {some(tier.name for tier in tiers)} with tier=NAME")
    words = tiers_of("words", split_tier_name(found[0].name)[0])
    return Tokens(*(tuple(Token(*interval) for interval in tier.intervals) for tier in [found[0], *words[:1]]))
