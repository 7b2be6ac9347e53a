"""Recognises text that should never reach a client: template markup, loops, broken characters."""

import re
from collections.abc import Collection, Iterator

_CALL_MARKUP = re.compile(
    r"""
      (?!(?<=\w)<(?-i:T))  # List<ToolCall> is a type
      </?(?:\w+:)?(?:tool_calls?|function_calls?|toolcall|tool_use|longcat_tool_call)\b>?
    | </?(?:function|parameter)=[^>\s]*>? | </(?:function|parameter|invoke)>
    | <(?:invoke|parameter)\s+name= | </?arg_(?:key|value)>
    | \[/?(?:TOOL_CALLS|CALL_ID)\] | (?<! )\[ARGS\] | \u273f(?:FUNCTION|ARGS)\u273f | <tool_\w*\Z
    | <(?!(?-i:T))[|\uff5c]?/?[|\uff5c]?
        (?:tool[_\u2581 ]?(?:calls?|sep)|python_tag|DSML|action_start)[^>\s]*>?
    | <(?:start|end)_function_call> | \bto=functions\.\w+ | \bfunctools\[ | ```tool_(?:code|call)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_TEMPLATE_TOKEN = re.compile(
    r"""
      <[|\uff5c](?!\ )[\w\u2581/ .:"-]{1,40}[|\uff5c]> | <\|\w{3,20}> | <\w{3,20}\|>
    | </?(?:\w+:)?(?:think|tool_response)> | <(?:start|end)_of_turn> | <(?:bos|eos|unk|pad)>
    | \[e~\[ | \]~b\] | \Aanalysis(?=[A-Z]) | assistant(?:final|commentary|analysis)
    | \[/?(?:INST|THINK|AVAILABLE_TOOLS|TOOL_RESULTS)\]
    """,
    re.VERBOSE,
)
_CODE = re.compile(r"```(\w*)[^\n`]{0,80}\n(.*?)```|(?<!`)(``?)[^`\n]+\3(?!`)", re.DOTALL)
# Replacement marks, control codes, UTF-8 read as Latin-1, and a tokenizer's own spellings.
_BROKEN = re.compile(
    r"""
      [\ufffd\x00-\x06] | \xc3[\xa1-\xbc] | \xe2\u20ac[\u2122\u0153\u201c\u201d] | \xf0[\x9f\u0178]
    | (?:[\xd0\xd1][\x80-\xbf]){2} | (?:[\xe2-\xe9][\x80-\xbf]{2}){2}
    | <0x[0-9A-F]{2}> | (?:[\u0120\u2581][a-z]{1,40}){3}
    """,
    re.VERBOSE,
)
# Rules, padding, table cells and rows of plain values repeat in healthy text too.
_LAYOUT = re.compile(
    r"""(?:[-=_*#~.|+:,/"'\[\]{}\s\d\u2500-\u259f]|(?<=0)x|true|false|null|none)*+"""
    r"|.{0,9} \|.{0,9}|\| .{0,9}",
    re.IGNORECASE,
)
_NUMBERED_LOOP = re.compile(r"^\d+[.)] (.{20,200}\n)(?:\d+[.)] \1){29}", re.MULTILINE)
# gpt-oss starts each message with a header that ends in <|message|>. vLLM returns a header that
# the budget cut short as content.
_OPEN_HEADER = re.compile(
    r"<\|(?:start|channel|constrain)\|>(?:<\|(?:channel|constrain)\|>|[\w =./-]){0,200}\Z"
)
_WITH_A_VALUE = re.compile(r"\A(<\|?\w+[=:-]).+", re.DOTALL)
_PROBE = 24
_LONGEST_UNIT = 4000
_LONGEST_RUN = 40_000


def find_call(text: str, tools: Collection[str], asked: str) -> str | None:
    """Finds a tool call, or a piece of one, that the conversation does not itself quote."""
    text = _prose(text, tools)
    if found := _unquoted(_CALL_MARKUP, text, asked):
        return found
    if not tools:
        return None
    name = "(?:" + "|".join(map(re.escape, tools)) + ")"
    named = rf"""["'](?:name|tool|tool_name|function|action)["']\s*:\s*["']{name}["']"""
    given = r"""["'](?:arguments|parameters|args|input|action_input)["']\s*:"""
    # What is left of each family's syntax once its special tokens are dropped.
    bare_call = re.compile(
        rf"""
          {named}\s*,\s*{given}(?!\s*\{{\s*"type"\s*:\s*"object")  # a declaration is no call
        | {given}\s*\{{.{{0,400}}?\}}\s*,\s*{named}
        | (?:\A\s*|\n|\[)(?:functions\.)?{name}\((?:\w+\s*=|\{{|\)(?!\ \w))
        | (?:(?<![\w ])|(?<=function)|(?<=\ functions\.)){name}(?::\d+)?\s*(?:```json\s*)?\{{\s*"
        | \bcall:{name}\{{ | \bto={name}\b | Action:\ {name}\s+Action\ Input: | <{name}>\s*[<{{]
        """,
        re.VERBOSE,
    )
    return _unquoted(bare_call, text, asked)


def without_cut_end(text: str) -> str:
    """Removes the markup that a token budget left unfinished: half of a header or of a call."""
    if text.count("```") % 2:
        return f"{text}```"  # or the code in the open block would be read as prose
    before, opening, call = text.rpartition("<tool_call>")
    if opening and "</tool_call>" not in call:
        return before
    return _OPEN_HEADER.sub("", text)


def ends_in_call(text: str) -> bool:
    """Tells whether a call's closing markup comes last, so that it was made and not mulled."""
    tail = text.rstrip()[-80:]
    return any(match.end() == len(tail) for match in _CALL_MARKUP.finditer(tail))


def find_template_token(text: str, asked: str) -> str | None:
    text = _prose(text)
    if "</s>" in text and "<s>" not in text and "</s>" not in asked:  # a pair is HTML
        return "</s>"
    return _unquoted(_TEMPLATE_TOKEN, text, asked)


def find_degeneration(text: str, asked: str) -> tuple[str, str] | None:
    """Says what is wrong with a text, with an excerpt that shows it."""
    unquoted = _CODE.sub(lambda code: "" if code[3] else code[0], text)
    if broken := _unquoted(_BROKEN, unquoted, asked):
        return "has broken characters", broken
    if text.endswith("!" * 32) and "!" * 32 not in asked:  # token 0, which NaN logits select
        return "ends in a run of '!'", text[-80:]
    if (listed := _NUMBERED_LOOP.search(text)) and listed[1].strip(" .\n") not in asked:
        return f"repeats {listed[1][:40]!r} in a numbered list", listed[0]
    for unit, times in _runs(text):
        if _is_loop(unit, times) and not _was_asked_for(unit, times, asked):
            return f"repeats {unit[:40]!r} {times} times", unit * times
    return None


def _prose(text: str, tools: Collection[str] = ()) -> str:
    """Removes code, which may quote markup, except for blocks that models wrap calls in."""

    def kept(code: re.Match[str]) -> str:
        if code[3]:
            return " "
        language, body = code[1].lower(), code[2]
        data = language in ("", "json", "xml", "text") or body.startswith("[")
        before = text[max(0, code.start() - 80) : code.start()].rstrip()
        wraps_call = data and any(name in body or before.endswith(name) for name in tools)
        return code[0] if wraps_call or language.startswith("tool") else " "

    return _CODE.sub(kept, text)


def _runs(text: str) -> Iterator[tuple[str, int]]:
    """Stretches that repeat back to back, in linear time: a sample's next place gives the unit."""
    at = floor = 0
    while at < len(text):
        size = text.find(text[at : at + _PROBE], at + 1, at + _LONGEST_UNIT) - at
        if size > 0 and text.startswith(text[at : at + size], at + size):
            while at > floor and text[at - 1] == text[at - 1 + size]:
                at -= 1
            unit, times = text[at : at + size], 2
            while times * size < _LONGEST_RUN and text.startswith(unit, at + times * size):
                times += 1
            yield unit, times
            at = floor = at + times * size
        at += _PROBE


def _is_loop(unit: str, times: int) -> bool:
    length = len(unit) * times
    if length < 120 or times < 5:
        return False
    cut = len(re.split(r"\W", unit, maxsplit=1)[0])  # a run may begin in the middle of a word
    if _LAYOUT.fullmatch(unit[cut:] + unit[:cut]):
        return length >= (1000 if len(unit) < 16 else 4000)
    if re.search(r"[<=;{].*\n|\n.*[<=;{]", unit[:200]):  # lines of code repeat more than prose
        return times >= 12
    return times >= 8 or len(unit) >= 40


def _was_asked_for(unit: str, times: int, asked: str) -> bool:
    if not unit.strip():
        return unit * times in asked
    counts = re.findall(r"\b(\d{1,6}) times", asked)
    ordered = unit.strip(" .,\n") in asked and any(times <= int(each) for each in counts)
    return ordered or (unit * times).strip() in asked


def _unquoted(pattern: re.Pattern[str], text: str, asked: str) -> str | None:
    for found in dict.fromkeys(match[0] for match in pattern.finditer(text)):
        # A prompt that shows <function=NAME> or <|file-ID|> asks for it with any name or id.
        pattern_of_it = _WITH_A_VALUE.sub(r"\1", found)
        if not any(form in asked for form in (found, found.replace("</", "<"), pattern_of_it)):
            return found.strip() or found
    return None
