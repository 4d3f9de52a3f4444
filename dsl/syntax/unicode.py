"""Mathematics as pasted from a paper, respelt in ASCII."""

import re
import unicodedata
from collections.abc import Sequence

_GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho sigma tau upsilon phi chi "
    "psi omega"
)
GREEK = dict(zip("αβγδεζηθικλμνξοπρστυφχψω", _GREEK_NAMES.split()))
GREEK |= {letter.upper(): name.capitalize() for letter, name in GREEK.items()}

_SYMBOLS = {
    "−–—‐‑": "-",
    "≤⩽≦": "<=",
    "≥⩾≧": ">=",
    "≠": "!=",
    "⪰≽⪴": "⪰",
    "⪯≼⪳": "⪯",
    "≻": ">",
    "≺": "<",
    "≔≜": "=",
    "·⋅∙•": " . ",
    "×∗⋆": "*",
    "÷⁄∕": "/",
    "⊙∘○": ".*",
    "⊘": "./",
    "ᵀ′’⊤⊺": "'",
    "∥‖": "‖",
    "∣": "|",
    "∑": " sum",
    "∏": " prod",
    "√": " sqrt ",
    "∞": "inf",
    "∈": " in ",
    "∀": " for ",
    "…⋯": "...",
    "⟨〈": " dot(",
    "⟩〉": ")",
    "∆": "Delta",
    "ς": "sigma",
    "\u0302": "hat",
    "\u0303": "tilde",
    "\u0304\u0305": "bar",
    "\u200b\u2061\u2062\ufeff": " ",
}
_SPELLINGS = GREEK | {symbol: spelling for symbols, spelling in _SYMBOLS.items() for symbol in symbols}
_PIECES = re.compile(r"([₀-₎ₐ-ₜᵢ-ᵥⱼ]+)|([⁰ⁱ²³¹⁴-⁾ⁿᵃᵇᵈᵏᵐᵖᵗʲᴺ]+)|([¼-¾⅐-⅞])|[^\x00-\x7f]")


def _spell(characters: str) -> str:
    """Styled letters and raised or lowered ones become plain."""
    if characters in _SPELLINGS:
        return _SPELLINGS[characters]
    return "".join(_SPELLINGS.get(plain, plain) for plain in unicodedata.normalize("NFKC", characters))


def _respell(match: re.Match[str]) -> str:
    text = _spell(match[0])
    if match[1]:
        return f"_{{{text}}}"
    if match[2]:
        return f"^{{{text}}}"
    return f"({text})" if match[3] else text


def to_ascii(source: str) -> tuple[str, Sequence[int]]:
    """The respelt text, and for each of its characters (and its end) the place in `source` that it came from."""
    if source.isascii():
        return source, range(len(source) + 1)
    pieces: list[str] = []
    origins: list[int] = []
    done = 0
    for match in _PIECES.finditer(source):
        spelling = _respell(match)
        pieces += source[done : match.start()], spelling
        origins += range(done, match.start())
        origins += [match.start()] * len(spelling)
        done = match.end()
    return "".join(pieces) + source[done:], origins + list(range(done, len(source) + 1))


def canonical_name(name: str) -> str:
    """The one spelling of a name: `λ₁` is `lambda_1`."""
    return name if name.isascii() else to_ascii(name)[0].replace("{", "").replace("}", "")
