"""Any amount of ordinary text that never repeats, for prompts of a chosen length."""

import random

_PEOPLE = (
    "The archivist|A surveyor|The night porter|An apprentice|The harbour master|"
    "A cartographer|The miller|A visiting engineer|The clerk|An orchard keeper|"
    "The ferry captain|A glassblower"
).split("|")
_DEEDS = (
    "measured|repaired|described|counted|sketched|moved|inspected|labelled|weighed|painted"
).split("|")
_THINGS = (
    "the eastern sluice|a crate of maps|the old ledger|six copper kettles|"
    "the signal lamp|a bolt of linen|the granary door|two survey chains|"
    "the tide tables|a barrel of nails"
).split("|")
_PLACES = (
    "near the weir|behind the chapel|on the north quay|in the long barn|"
    "under the viaduct|at the crossroads|beside the kiln|above the market|"
    "along the towpath"
).split("|")
_AFTERMATHS = (
    "and wrote it down before supper|though the rain had not let up|"
    "while the others slept|because the council had asked twice|"
    "and found nothing amiss|which took most of the morning|"
    "and sent word to the next village|but left the rest for spring"
).split("|")


def sentences(characters: int, seed: object) -> list[str]:
    dice, made, size = random.Random(str(seed)), [], 0
    while size < characters:
        words = " ".join(dice.choice(part) for part in (_PEOPLE, _DEEDS, _THINGS, _PLACES))
        made.append(f"{words} on day {dice.randrange(1, 366)}, {dice.choice(_AFTERMATHS)}.")
        size += len(made[-1]) + 1
    return made


def prose(characters: int, seed: object) -> str:
    return " ".join(sentences(characters, seed))[:characters]
