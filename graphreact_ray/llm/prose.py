"""Which classes a reply in English prose asserts. Each name in it has been replaced by a `mention`."""

import re

MENTION = re.compile("\ufdd0([0-9]{1,9})\ufdd1")  # Unicode noncharacters, which no text holds
QUOTES = "\"'`*\u201c\u201d\u2018\u2019\u00ab\u00bb"
_DASHES = "\u2013\u2014-"
_MARKS = rf"[\s{QUOTES}_()\[\]{{}}]*+"
_QUOTATION = re.compile(r'(?<=\w )"(?=\S)[^"\n]{1,300}"|(?<=\w, )"(?=\S)[^"\n]{1,300}"')
_SENTENCE_ENDS = re.compile(rf"(?<=[.!?])[{QUOTES})]*+\s+|(?<![:\s])[ \t]*+\n\s*|(?<=\ufdd1)[{QUOTES}]*+ {{2,}}")
_CLAUSE_ENDS = re.compile(r";|\b(?:but|so|however|therefore|thus|hence|because|since)\b", re.I)
_VERDICT = re.compile(
    r"\b(categor|class|label|topic|answer|output|belong|falls? (under|in)|choose|pick|say|go with|fits?\b|match)", re.I
)
_DOUBT = re.compile(
    r"n['\u2019]t\b|\b(not|no|never|neither|nor|none|cannot|unable|unsure|unclear|uncertain|impossible|hard to|whether"
    r"|either|unlike|unlikely|least|doubt|wrong|incorrect|except|than|instead of|such as|also|secondary|runner"
    r"|rul(e|es|ed|ing) out|exclud\w+|out of the question)\b",
    re.I,
)
_LEADS_IN = re.compile(
    rf"(^|[:=,.>#{_DASHES}]|\b(is|it's|be|as|to|under|into|category|class|label|topic|answer|say|choose|pick|go with"
    rf"|(belongs?|falls?|fits|best|it) in|(category|class|field|topic) of|\w+ly|maybe|perhaps)\b(\s+the)?){_MARKS}$",
    re.I,
)
_LEADS_OUT = re.compile(
    rf"{_MARKS}($|[.,;:!</&]|[{_DASHES}]\s|(as|is|was|based|given|due|which|category|class|fits|seems|would|and|or)\b)"
    rf"|[{QUOTES}]|\s*\(",
    re.I,
)
_LAST_WORD = re.compile(
    r"\b(final answer|in conclusion|therefore|actually|correction|(had|have|forced) to (choose|pick)|(answer|output):)",
    re.I,
)
_ANOTHER = re.compile(rf"{_MARKS}[,/&]?{_MARKS}(and/or|and|or)?{_MARKS}(maybe|perhaps|possibly)?{_MARKS}\ufdd0", re.I)
_OR = re.compile(rf",?{_MARKS},?\s*or\b", re.I)
_NEAR = 400  # characters around a mention that can bear on it


def mention(number: int) -> str:
    return f"\ufdd0{number}\ufdd1"


def verdicts(text: str) -> set[int]:
    """The classes that the text gives as its answer. A last word, such as "Final answer:", replaces earlier ones."""
    text = _QUOTATION.sub(lambda found: "it" if len(found[0].split()) > 4 else found[0], text)  # The node's title.
    sentences = list(filter(None, _SENTENCE_ENDS.split(text)))
    stated: set[int] = set()
    for at, sentence in enumerate(sentences):
        asserted = _asserted(sentence)
        is_bare = not re.search(r"[^\W\d]", MENTION.sub("", sentence))
        is_brief = len(sentence.split()) <= 8 and at in (0, len(sentences) - 1)  # Such as "It is Books."
        if _LAST_WORD.search(sentence) and (asserted or re.search("final answer|^answer:", sentence, re.I)):
            stated = asserted
        elif is_bare or is_brief or _VERDICT.search(sentence):
            stated |= asserted
    return stated


def _asserted(sentence: str) -> set[int]:
    if sentence.rstrip(f"{QUOTES} ").endswith("?"):
        return set()
    asserted: set[int] = set()
    for clause in _CLAUSE_ENDS.split(sentence):
        if not asserted or _VERDICT.search(clause):
            asserted |= _first_asserted(clause)
    return asserted


def _first_asserted(clause: str) -> set[int]:
    """The first mention that stands by itself as a name, and that nothing denies. One of a list is all of them."""
    for found in MENTION.finditer(clause):
        before = clause[max(0, found.start() - _NEAR) : found.start()]
        after = clause[found.end() : found.end() + _NEAR]
        if _LEADS_IN.search(before) and _LEADS_OUT.match(after) and not _is_denied(before, after):
            if _ANOTHER.match(after):
                return set(map(int, MENTION.findall(clause)))
            return set() if _OR.match(after) else {int(found[1])}
    return set()


def _is_denied(before: str, after: str) -> bool:
    """A phrase after a comma stands alone if it gives a verdict, as in "Not Toys, the category is Books"."""
    phrases = before.split(",")
    own = max((at for at, phrase in enumerate(phrases) if _VERDICT.search(phrase)), default=0)
    rest = re.split("[,(\ufdd0]| (?:as|which|rather|based|given) ", after)[0]
    return bool(_DOUBT.search(",".join(phrases[own:])) or _DOUBT.search(rest))
