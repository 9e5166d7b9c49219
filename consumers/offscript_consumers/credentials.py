"""Find passwords, PINs and keys. They have no shape, so only the words before them give them away."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache

from offscript_consumers.conversation import PLACEHOLDER, placeholder

# No language has longer words in everyday use.
LONGEST_WORD = 40

_PASSWORD = (
    r"pass[ _-]?(?:word|wd|phrase|code)s?|passwor?t|kennwort|contrase[ñn]a|mot[ _]de[ _]passe|wachtwoord"
)
_TWO_WORDS = (
    r"(?:api|access|private|secret|signing|encryption)[ _-]?keys?"
    r"|(?:security|verification|one[ _-]?time|auth|access|recovery|backup|2fa|mfa|sms)[ _-]?(?:code|answer)s?"
)
_SHORT = r"pins?|pincode|pwd|cv[vc]2?|t?otp|senha"
# Nothing is looked for in a text without a cue. Each branch starts with a literal, which `re` finds quickly.
_CUE = re.compile(
    r"pass(?!enger|port)|pin(?![egiot])|pwd|cv[vc]|otp|secret|token|authori[sz]at|cookie|credential|://"
    r"|identification|kennwort|contrase|wachtwoord|senha"
)
_TWO_WORD_CUE = re.compile(_TWO_WORDS)
# Matches a name in snake case.
_SECRET_NAME = re.compile(
    rf"{_PASSWORD}|secret(?!ar)|token$|^pass$|(?:^|_)(?:{_TWO_WORDS}|{_SHORT}"
    r"|authori[sz]ation|cookies?|credentials?|identification|(?:access|auth|api|refresh)_tokens?)(?:_|\d|$)"
)
# A name with such an ending describes a secret and holds none, like `password_expires_at`.
_ABOUT = re.compile(
    r"_(?:id|type|status|state|length|count|attempts|usage|limit|method|required|policy|strength|url|error"
    r"|result|amount|expiry|expires|date|at|in|valid|reset|changed)$"
)
_NAME_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|[\W_]+")

_ESCAPED = r"(?<=\\[nrt])"
_SPACE = r"(?:\s|\\+[nrt])"
# `name: `, `"name": ` and `name=`. The quotes are escaped where JSON stands inside JSON.
_ASSIGNMENT = re.compile(
    rf"""(?:{_ESCAPED}|(?<![\w\\\[-]))(?P<name>[\w-]{{1,64}}+)"""
    rf"""(?:(?P<quote>\\*+["'])[ ]*[:=]{_SPACE}*+|[*`]*[ ]?(?:=>?|:)[* ]*+)"""
)
# {"name": "password", "value": "x"}, as headers and form fields are listed.
_LISTED = re.compile(
    rf"""(?:name|key|field)\\*["']:\s*\\*["'](?P<name>[\w -]{{1,64}})\\*["'],{_SPACE}*+"""
    r"""\\*["']value(?P<quote>\\*["']):\s*+"""
)
# A string that was cut off runs to the end. At any depth of escaping, a backslash is `esc` and one more.
_STRING = (
    r"""(?P<open>(?P<esc>\\*+)["'`])"""
    r"(?P<inner>(?>(?P=esc)\\(?:(?P=esc)\\|(?P=open))|.)*?)(?:(?P=open)|\Z)"
)
_QUOTED = re.compile(rf"{_STRING}|[\u201c\u2018](?P<curly>[^\u201d\u2019]{{1,200}})", re.DOTALL)
_NUMBER = re.compile(r"-?\d[\d.]*")
_INSIDE = re.compile(rf"{_STRING}(?P<key>\s*:)?|{_NUMBER.pattern}|[\[\]{{}}]", re.DOTALL)
_WORD = re.compile(
    r"(?:(?i:bearer|basic|token) )?(?:\d{1,4}(?:[ -]\d{1,4}){1,11}(?![^\s\\\"'.,;!?])"
    # It ends at a query's next parameter, and goes on through a list of cookies.
    r"""|(?:[^\s"\\&]|&(?![\w-]{1,64}=)|(?<=;) (?=[\w-]{1,64}=))++)"""
)
_MORE_WORDS = re.compile(r"(?: (?!(?:and|but|so|or|please|for|if|can|could|thanks?|i)\b)[^\W_]+){0,7}", re.I)

_SPOKEN = (
    rf"(?:{_ESCAPED}|(?<![\w\[]))(?:{_PASSWORD}|{_TWO_WORDS}|{_SHORT}|identification"
    r"|(?:access|auth|api|bearer|session) token|client secret)(?: (?:code|number))?(?!\w)"
)
_IS = (
    r"[ ](?:is|was|to|as|be|es|ist|lautet|est|é)\b(?: (?:now|still|just|actually|either|maybe|probably))?:?"
    r"|['\u2019]s|[*]*[ ]?[:=]"
)
# "My password is", "the PIN for my card is", "with password".
_TOLD = re.compile(
    rf"(?P<own>\bmy (?:\w+ ){{0,2}})?{_SPOKEN}"
    rf"(?:(?P<gap>(?:,? [\w'@-]{{1,40}}){{1,6}}?)??(?P<is>{_IS}))?[*, ]*+",
    re.IGNORECASE,
)
_TOLD_FIRST = re.compile(
    rf"(?<![^\s\"'])[^\s\"']{{3,64}}(?= is (?:my|the) (?:\w+ )?{_SPOKEN})", re.IGNORECASE
)
_NAMED = re.compile(rf"{_SPOKEN}(?! (?:reset|change|was|has)\b)", re.IGNORECASE)
_ASKING = re.compile(
    r"\?|\b(?:please|enter|provide|confirm|tell|give|share|type|need|repeat)\b", re.IGNORECASE
)
_OR_ELSE = re.compile(r"(?<=\[secret\] or )[\w@#$%-]+")
_IN_ADDRESS = re.compile(r"(?<=://)([^\s:/@\"']{0,100}:)([^\s/\"']{1,200})(?=@)")
_ELEMENT = re.compile(r"(<([\w:-]{1,64})>)([^<]{1,4000})(?=</)")
_LOOSE_WORD = re.compile(r"(?<![\w-])\d(?:[ -]?\d){2,}(?!\w)|[^\s\"'`\u201c\u201d]+")
_UNLIKE_A_WORD = re.compile(r"\d|[a-z][A-Z]|\w[_@#$%&*+=!^~]++\w|\w[_@#$%&+=^~]$")
# "4-digit", an amount, or a link.
_HARMLESS = re.compile(r"\d\d?-[a-z]+$|[$£€][\d.,]+$|\w+://")
_PLAIN_WORD = re.compile(r"[^\W\d][\w!-]+")
_AROUND = ".,;:?)}]*'"
# Words that describe a password more often than they are the password.
_ORDINARY = re.compile(
    r"\w+(?:ed|ing|ly|ful|less|ble|ary|ive)|(?:in)?(?:correct|valid|secure)|wrong|right|bad|fine|ok|okay|good"
    r"|not?|yes|now|still|also|too|very|so|on|in|at|for|from|to|of|with|by|as|an?|the|this|that|it|is|was|and"
    r"|or|my|your|our|you|we|i|please|what|which|if|old|new|same|weak|strong|short|long|lost|gone|stolen|set"
    r"|sent|reset|broken|forgotten|unknown|hidden|empty|blank|safe|private|due|about|just|never|always|only"
    r"|here|there|below|case|different|important|ready|up|out|none|null|true|false|mandatory|optional|log|well",
    re.IGNORECASE,
)


@lru_cache(4096)
def is_secret_name(name: str) -> bool:
    """For a key such as `adminPassword`, `x-api-key` or `card.cvv`."""
    snake = _NAME_BREAK.sub("_", name[:200]).strip("_").lower()
    return _SECRET_NAME.search(snake) is not None and not _ABOUT.search(snake)


def holds_only_secrets(name: str) -> bool:
    """Whether every value under this key is a secret. Credentials also hold a user's name."""
    return is_secret_name(name) and "credential" not in name.lower()


def has_cue(text: str) -> bool:
    text = text.lower()
    has_second_word = "key" in text or "code" in text or "answer" in text
    return bool(_CUE.search(text) or (has_second_word and _TWO_WORD_CUE.search(text)))


def without_credentials(text: str, key: bytes | None) -> str:
    """Hides secrets in speech, JSON and Python reprs, whole or cut off."""
    if not has_cue(text):
        return text

    def once(value: str) -> str:
        return value if not value or PLACEHOLDER.fullmatch(value) else placeholder("secret", value, key)

    def if_unlike_a_word(found: re.Match[str]) -> str:
        return once(found[0]) if looks_secret(found[0]) else found[0]

    text = _IN_ADDRESS.sub(lambda found: found[1] + once(found[2]), text)
    text = _ELEMENT.sub(lambda tag: tag[1] + once(tag[3]) if is_secret_name(tag[2]) else tag[0], text)
    text = _TOLD_FIRST.sub(if_unlike_a_word, text)
    for pattern, values in ((_LISTED, _assigned), (_ASSIGNMENT, _assigned), (_TOLD, _told)):
        pieces, kept_from, position = [], 0, 0
        while found := pattern.search(text, position):
            position = found.end("name") if "name" in pattern.groupindex else found.start() + 1
            for start, end, quote in values(found):
                if (hidden := once(text[start:end])) != text[start:end]:
                    pieces += [text[kept_from:start], quote, hidden, quote]
                    kept_from = end
                position = max(position, end)
        text = "".join(pieces) + text[kept_from:]
    return _OR_ELSE.sub(if_unlike_a_word, text)


def asks_for_secret(text: str) -> bool:
    return bool(has_cue(text) and _NAMED.search(text) and _ASKING.search(text))


def without_words(text: str, is_secret: Callable[[str], bool], key: bytes | None = None) -> str:
    """For secrets that are known from another turn. A word is tried with and without its punctuation."""

    def replaced(found: re.Match[str]) -> str:
        word = found[0].lstrip("(*")
        forms = (word,) if word.isalnum() else (word.rstrip(_AROUND), word.rstrip(f"{_AROUND}!"), word)
        secret = next((form for form in forms if form and is_secret(form)), "")
        is_kept = not secret or PLACEHOLDER.search(word)
        return found[0] if is_kept else found[0].replace(secret, placeholder("secret", secret, key))

    return _LOOSE_WORD.sub(replaced, text)


def looks_secret(word: str) -> bool:
    """Whether a word has a digit, a symbol, or a capital after a small letter, as ordinary words do not."""
    return len(word) > 2 and bool(_UNLIKE_A_WORD.search(word)) and not _HARMLESS.match(word)


# Where a secret starts and ends, and the quote that its placeholder needs to leave JSON valid.
_Span = tuple[int, int, str]


def _assigned(found: re.Match[str]) -> Iterator[_Span]:
    text, start, quote = found.string, found.end(), found["quote"]
    if not is_secret_name(found["name"]) or PLACEHOLDER.match(text, start):
        return
    if text.startswith(("{", "["), start):
        yield from _leaves(text, start, quote or "") if holds_only_secrets(found["name"]) else ()
    elif not quote:
        yield from _value(text, start, may_be_plain=True)
    # Bytes are written b'...'.
    elif (string := _QUOTED.match(text, start + text.startswith("b", start))) and string["open"]:
        yield *string.span("inner"), ""
    elif number := _NUMBER.match(text, start):
        yield *number.span(), quote


def _told(found: re.Match[str]) -> Iterator[_Span]:
    text, start = found.string, found.end()
    # A quote that touches the word closes the string that the word is in.
    if text[start - 1] in " *:=" and not PLACEHOLDER.match(text, start):
        is_direct = bool(found["is"]) and (not found["gap"] or bool(found["own"]))
        # "My password to log in" and "your PIN as usual" give no secret away.
        is_loose = found["is"] in (" to", " be", " as")
        is_direct &= bool(found["own"]) or not is_loose
        is_own = bool(found["own"]) and not is_loose
        yield from _value(text, start, may_be_plain=is_direct, is_own=is_own)


def _value(text: str, start: int, *, may_be_plain: bool, is_own: bool = False) -> Iterator[_Span]:
    if quoted := _QUOTED.match(text, start):
        part = "curly" if quoted["curly"] else "inner"
        # After `Enter your password: `, a quote is the end of the string that says so.
        if not re.match(r"[,\]}]\s*(?:[\\\"'\]}]|$)|\s*[\]}]", quoted[part]):
            yield *quoted.span(part), ""
    elif found := _WORD.match(text, start):
        word = found[0].rstrip(_AROUND)
        if looks_secret(word) or " " in word or len(word) > LONGEST_WORD:
            yield start, start + len(word), ""
        elif may_be_plain and _PLAIN_WORD.fullmatch(word) and not _ORDINARY.fullmatch(word.strip("!")):
            more = _MORE_WORDS.match(text, start + len(word))
            if more and (is_own or not more[0]):
                yield start, more.end(), ""


def _leaves(text: str, start: int, quote: str) -> Iterator[_Span]:
    """Every value in the object or the list that opens here. An empty span only moves the search on."""
    depth = 0
    for found in _INSIDE.finditer(text, start):
        depth += (found[0] in "{[") - (found[0] in "}]")
        if depth == 0:
            return
        if found["open"] and not found["key"]:
            yield *found.span("inner"), ""
        elif _NUMBER.fullmatch(found[0]):
            yield *found.span(), quote
        else:
            yield found.end(), found.end(), ""
