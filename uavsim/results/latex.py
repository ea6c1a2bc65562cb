"""Text for LaTeX: its escaping, so that it compiles with any engine and without packages, its width, and floats."""

# ruff: noqa: RUF001

import re
import unicodedata
from functools import cache
from pathlib import Path

_MATH_SYMBOLS = (
    "±pm ∓mp ×times ÷div ·cdot ⋅cdot ≤leq ≥geq ⩽leq ⩾geq ≠neq ≈approx ∼sim ≃simeq ≡equiv ≪ll ≫gg ∝propto ∞infty ∈in "
    "∉notin ⊂subset ⊆subseteq ∪cup ∩cap ∅emptyset ∀forall ∃exists ¬neg ∧wedge ∨vee ∑Sigma ∏Pi ∂partial ∇nabla √surd "
    "→rightarrow ←leftarrow ↔leftrightarrow ↑uparrow ↓downarrow ⇒Rightarrow ∗ast ★star •bullet ℓell µmu ∆Delta "
    "αalpha βbeta γgamma δdelta εvarepsilon ϵepsilon ζzeta ηeta θtheta ϑvartheta ιiota κkappa λlambda μmu νnu ξxi πpi "
    "ρrho σsigma ςvarsigma τtau υupsilon φvarphi ϕphi χchi ψpsi ωomega ΓGamma ΔDelta ΘTheta ΛLambda ΞXi ΠPi ΣSigma "
    "ΥUpsilon ΦPhi ΨPsi ΩOmega"
)
_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # LaTeX would parse these as arguments of a preceding \\
    **{symbol[0]: f"$\\{symbol[1:]}$" for symbol in _MATH_SYMBOLS.split()},
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)),  # Greek letters with Latin glyphs
    "\\": r"\textbackslash{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
    "−": "$-$",
    "′": "$'$",
    "†": r"$\dagger$",
}
_NATIVE_CHARACTERS = "ßæÆœŒøØłŁı°§©®€£¥…–—‘’“”½¼¾‰¡¿"  # pdfLaTeX has these in its default font encoding
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)
_SCRIPT_COMMANDS = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}
_CHARACTERS_BY_WIDTH_PT = {
    2.7: "il.,:;!'[]|j",
    3.4: " -()frstI",
    4.3: "0123456789acegoz/*$J",
    4.8: 'bdhknpquvxyS?"',
    7.2: "mw%#",
    8.8: "MW",
}
_WIDTHS_PT = {character: width for width, characters in _CHARACTERS_BY_WIDTH_PT.items() for character in characters}


def _escape_character(character: str) -> str:
    if character in _ESCAPES:
        return _ESCAPES[character]
    if not character.isprintable():
        return ""
    if character.isascii() or character in _NATIVE_CHARACTERS:
        return character
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and marks and all(mark in _ACCENTS for mark in marks):
        return "".join(f"\\{_ACCENTS[mark]}{{" for mark in reversed(marks)) + base + "}" * len(marks)
    if (equivalent := unicodedata.normalize("NFKC", character)) != character:
        command = _SCRIPT_COMMANDS.get(unicodedata.decomposition(character).partition(" ")[0], "")
        return f"{command}{{{''.join(map(_escape_character, equivalent))}}}"
    # Only XeLaTeX and LuaLaTeX define \Umathchar, and accept any character. pdfLaTeX prints the code point.
    return rf"\ifdefined\Umathchar {character}\else{{[U+{ord(character):04X}]}}\fi{{}}"


def escape_latex(text: str) -> str:
    escaped = "".join(map(_escape_character, unicodedata.normalize("NFC", " ".join(text.split()))))
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped)  # prevents the ligatures -- and ,,


def estimate_width_pt(text: str) -> float:
    """Return an upper bound for the width of the escaped `text` in 8-point Computer Modern, which is a wide font."""
    return sum(map(_estimate_character_width_pt, text))


@cache
def _estimate_character_width_pt(character: str) -> float:
    if "U+" in _escape_character(character):
        return 42.0  # pdfLaTeX prints the code point
    equivalent = unicodedata.normalize("NFKD", character)
    base_characters = (item for item in equivalent if not unicodedata.combining(item))
    return sum(_WIDTHS_PT.get(item, 6.9 if item.isascii() else 9.0) for item in base_characters)


def wrap_to_width(text: str, max_width_pt: float) -> list[str]:
    """Split `text` into lines of at most `max_width_pt`: at spaces, or else after punctuation, or else anywhere."""
    pieces: list[str] = []
    for word in re.findall(r"\S+ ?", " ".join(text.split())):
        for part in [word] if estimate_width_pt(word.rstrip()) <= max_width_pt else re.split(r"(?<=[-_./:,])", word):
            pieces += [part] if estimate_width_pt(part.rstrip()) <= max_width_pt else part
    lines = [""]
    for piece in pieces:
        if lines[-1] and estimate_width_pt((lines[-1] + piece).rstrip()) > max_width_pt:
            lines.append("")
        lines[-1] += piece
    return [line.strip() for line in lines]


def format_float(environment: str, *body: str) -> str:
    """Return the float `environment` (`figure`, `figure*` or `table`), with the centred lines of `body`."""
    return "\n".join([rf"\begin{{{environment}}}[tp]", r"\centering", *body, rf"\end{{{environment}}}", ""])


def format_caption(caption: str, label: str) -> str:
    r"""Return a \caption with the escaped `caption`, followed by a \label."""
    return rf"\caption{{{escape_latex(caption)}}}\label{{{label}}}"


def format_label(kind: str, result_directory: Path, name: str) -> str:
    """Return a label such as `tab:size:summary` for results/size. Unsafe characters become their code points."""
    label = f"{kind}:{result_directory.resolve().name}:{name}"
    return re.sub(r"[^A-Za-z0-9:_.-]", lambda match: f"+{ord(match[0]):X}", label)
