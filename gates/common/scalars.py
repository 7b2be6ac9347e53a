"""Numbers that remember how a file wrote them, since `0123456` may be a revision."""

from typing import Any

from ruamel.yaml.constructor import RoundTripConstructor
from ruamel.yaml.nodes import ScalarNode


class Written:
    """A number whose text is not the one that Python would write."""

    text: str


class _Int(int, Written):
    pass


class _Float(float, Written):
    pass


def number(value: float, text: str) -> float:
    plain = int(value) if isinstance(value, int) else float(value)
    if repr(plain) == text:
        return plain
    written = _Int(plain) if isinstance(plain, int) else _Float(plain)
    written.text = text
    return written


class Constructor(RoundTripConstructor):
    """Keeps the text of numbers, and leaves dates as text."""

    def _int(self, node: ScalarNode) -> float:
        return number(self.construct_yaml_int(node), node.value)

    def _float(self, node: ScalarNode) -> float:
        return number(self.construct_yaml_float(node), node.value)

    def _timestamp(self, node: ScalarNode) -> Any:
        return node.value


Constructor.add_constructor("tag:yaml.org,2002:int", Constructor._int)
Constructor.add_constructor("tag:yaml.org,2002:float", Constructor._float)
Constructor.add_constructor("tag:yaml.org,2002:timestamp", Constructor._timestamp)
