import shlex

from hypothesis import given
from hypothesis.strategies import text

from gates.common.shell import split


def outcome(splitter, line):
    try:
        return splitter(line)
    except ValueError:
        return "refused"


@given(text("ab \n\t'\"\\$#\xa0", max_size=12))
def test_words_are_split_as_the_standard_library_splits_them(line):
    assert outcome(split, line) == outcome(shlex.split, line)
