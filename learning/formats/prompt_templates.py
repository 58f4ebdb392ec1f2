"""Learns the template behind an app's system prompts: which parts are fixed, and which vary.

The prompts are aligned as in a patience diff. A run of tokens that each of them has exactly once is
fixed, and what lies on either side of it is aligned in the same way.
"""

import re
from collections import Counter
from collections.abc import Sequence

from learning.formats.masking import PSEUDONYM
from learning.types.normalisation import mask_variables
from learning.types.system_prompt import MAX_VARIABLES, PLACEHOLDER, placeholder

_Tokens = list[str]

# It stands for a variable until that has a name. Stored text never holds this character.
_GAP = "\x00"
# A number, a date or an address is one token, so that no part of it looks fixed.
_TOKEN = re.compile(r"\w+(?:[-./:@']\w+)*|\s+|.", re.DOTALL)
_WORD = re.compile(r"[^\W\d_]{2,20}")
_ABOUT_THE_PRESENT = re.compile(r"\b(today|now|current|date|time)\b[^\n#]{0,60}\w*", re.IGNORECASE)
_NEIGHBOURING_GAPS = re.compile(rf"{_GAP}(?:[^\w\n{_GAP}]{{0,3}}{_GAP})+")
_FILLER_WORDS = frozenset(
    {"the", "an", "is", "are", "was", "of", "to", "in", "on", "at", "for", "with", "from", "by"}
    | {"and", "you", "your", "their", "it", "as", "here", "following", "below", "has", "have"}
)

_MAX_CHARACTERS = 400_000
_MIN_PROMPTS = 4
_SHORT_STRETCH_TOKENS = 40
_ANCHOR_TOKENS = 4
_MIN_ANCHOR_WORDS = 4
_PHRASE_WORDS = 3
_NAMING_CHARACTERS = 60


def learn_template(prompts: Sequence[str]) -> str:
    """Return the template of the commonest kind among these prompts, with named placeholders."""
    prompts = [prompt for prompt in prompts if prompt]
    if not prompts:
        return ""

    samples: list[_Tokens] = []
    characters = 0
    for prompt in dict.fromkeys(_commonest_kind(prompts)):
        if characters > _MAX_CHARACTERS and len(samples) >= _MIN_PROMPTS:
            break
        characters += len(prompt)
        samples.append(_TOKEN.findall(_with_sure_gaps(prompt)))

    aligned = _align(samples, anchors_left=MAX_VARIABLES)
    return _with_names(_NEIGHBOURING_GAPS.sub(_GAP, aligned))


def _commonest_kind(prompts: Sequence[str]) -> list[str]:
    """Leave out the prompts of another agent, which lack the phrases that most of them share."""
    phrases = [set(_windows(_WORD.findall(prompt), _PHRASE_WORDS)) for prompt in prompts]
    counts = Counter(phrase for own in phrases for phrase in own)
    shared = {phrase for phrase, count in counts.items() if 2 * count > len(prompts)}
    if not shared:
        [(opening, _)] = Counter(prompt.split()[0] for prompt in prompts).most_common(1)
        return [prompt for prompt in prompts if prompt.split()[0] == opening]

    overlaps = [len(own & shared) for own in phrases]
    return [
        prompt
        for prompt, overlap in zip(prompts, overlaps, strict=True)
        if 2 * overlap >= max(overlaps)
    ]


def _with_sure_gaps(prompt: str) -> str:
    """Mark what must be a variable even if all the prompts agree on it.

    Today's date will change. A live request has the real value behind a pseudonym. Text that looks
    like a placeholder could not be written in a template.
    """
    prompt = _ABOUT_THE_PRESENT.sub(
        lambda match: mask_variables(match[0]).replace("#", _GAP), prompt
    )
    prompt = PSEUDONYM.sub(_GAP, prompt)
    return PLACEHOLDER.sub(_GAP, prompt)


def _align(samples: list[_Tokens], anchors_left: int) -> str:
    """Return the text that the samples share, with a gap wherever they differ."""
    if all(sample == samples[0] for sample in samples):
        return "".join(samples[0])

    head = _common_length(samples)
    tail = _common_length([sample[head:][::-1] for sample in samples])
    middles = [sample[head : len(sample) - tail] for sample in samples]

    middle = _GAP
    starts = _find_anchor(middles) if anchors_left else None
    if starts:
        pairs = list(zip(middles, starts, strict=True))
        middle = _align([tokens[:start] for tokens, start in pairs], anchors_left - 1)
        middle += _align([tokens[start:] for tokens, start in pairs], anchors_left - 1)

    first = samples[0]
    return "".join([*first[:head], middle, *first[len(first) - tail :]])


def _common_length(samples: Sequence[_Tokens]) -> int:
    """Count the tokens with which all the samples begin."""
    length = 0
    for column in zip(*samples, strict=False):
        if len(set(column)) > 1:
            break
        length += 1
    return length


def _windows(tokens: _Tokens, size: int) -> list[tuple[str, ...]]:
    return list(zip(*(tokens[offset:] for offset in range(size)), strict=False))


def _find_anchor(samples: list[_Tokens]) -> list[int] | None:
    """Return where each sample has the longest fixed run, or None if they share none."""
    is_short = max(map(len, samples)) <= _SHORT_STRETCH_TOKENS
    size = 1 if is_short else _ANCHOR_TOKENS

    # Each window that every sample has exactly once, with its position in each.
    shared: dict[tuple[str, ...], list[int]] | None = None
    for sample in samples:
        windows = _windows(sample, size)
        counts = Counter(windows)
        unique = {window: start for start, window in enumerate(windows) if counts[window] == 1}
        if shared is None:
            shared = {window: [] for window in unique}
        shared = {key: [*starts, unique[key]] for key, starts in shared.items() if key in unique}

    best = None
    best_length = 0
    run_end = 0
    for starts in (shared or {}).values():
        if starts[0] < run_end:
            continue
        rests = [sample[start:] for sample, start in zip(samples, starts, strict=True)]
        length = _common_length(rests)
        run_end = starts[0] + length
        # The run may begin earlier, with words that recur and so made no unique window.
        pairs = zip(samples, starts, strict=True)
        lead = _common_length([sample[:start][::-1] for sample, start in pairs])
        run = samples[0][starts[0] - lead : run_end]
        if len(run) > best_length and _is_no_coincidence("".join(run), is_short):
            best = starts
            best_length = len(run)
    return best


def _is_no_coincidence(run: str, among_few_tokens: bool) -> bool:
    """Tell a template's own words from those that long values share by chance."""
    words = len(_WORD.findall(run))
    if among_few_tokens or "\n" in run:
        return words > 0
    return words >= _MIN_ANCHOR_WORDS


def _with_names(aligned: str) -> str:
    """Turn each gap into a placeholder, which is named after the words before it."""
    fixed = aligned.split(_GAP)
    if len(fixed) > MAX_VARIABLES + 1:
        # The last variable then takes in all the further ones, and the text between them.
        fixed = [*fixed[:MAX_VARIABLES], fixed[-1]]

    uses: Counter[str] = Counter()
    pieces = []
    for text in fixed[:-1]:
        words = _WORD.findall(text[-_NAMING_CHARACTERS:].lower())
        telling_words = [word for word in words if word not in _FILLER_WORDS]
        stem = telling_words[-1] if telling_words else "value"
        uses[stem] += 1
        name = stem if uses[stem] == 1 else f"{stem}_{uses[stem]}"
        pieces += [text, placeholder(name)]
    return "".join([*pieces, fixed[-1]])
