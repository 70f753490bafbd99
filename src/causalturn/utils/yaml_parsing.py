"""YAML parsing for configs, with limits on size, depth and alias expansion."""

from typing import Any

import yaml

from causalturn.utils.errors import InputError

MAX_YAML_LENGTH = 2**20
MAX_YAML_DEPTH = 50
#: The limit on the number of nodes, after aliases are expanded.
MAX_YAML_NODES = 50_000
# The limit on the total length of scalars, after aliases are expanded.
_MAX_EXPANDED_LENGTH = 16 * MAX_YAML_LENGTH


class _ConfigLoader(yaml.SafeLoader):
    """Rejects duplicate keys, and keeps dates and ambiguous integers as strings."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._node_count = 0

    def get_event(self) -> Any:
        """Apply the limits during parsing, which is slow for large documents and recursive for deep ones."""
        event = super().get_event()
        self._node_count += isinstance(event, yaml.NodeEvent)
        _check_limits(self._node_count, len(self.states))
        return event

    def construct_document(self, node: yaml.Node) -> Any:
        """Apply the limits to the document with its aliases expanded. A cycle exceeds the depth limit."""
        stack, node_count, length = [(node, 1)], 1, 0
        while stack:
            current, depth = stack.pop()
            if isinstance(current, yaml.ScalarNode):
                length += len(current.value)
            else:
                is_mapping = isinstance(current, yaml.MappingNode)
                children = [child for pair in current.value for child in pair] if is_mapping else current.value
                stack += [(child, depth + 1) for child in children]
                node_count += len(children)
            _check_limits(node_count, depth, length)
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Reject a duplicate key, for which PyYAML would silently keep the last value."""
        keys = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in keys:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            keys.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_decimal_int(self, node: yaml.ScalarNode) -> int | str:
        """Keep ids such as 017 and 121_3 as strings. A numeric field still converts the string."""
        number = self.construct_yaml_int(node)
        return number if str(number) == node.value else node.value


_ConfigLoader.add_constructor("tag:yaml.org,2002:int", _ConfigLoader.construct_decimal_int)
_ConfigLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


def _check_limits(node_count: int, depth: int, length: int = 0) -> None:
    if depth > MAX_YAML_DEPTH:
        raise yaml.YAMLError(f"it is cyclic, or nested beyond the limit of {MAX_YAML_DEPTH} levels")
    if node_count > MAX_YAML_NODES or length > _MAX_EXPANDED_LENGTH:
        raise yaml.YAMLError(
            f"with aliases expanded, it is over the limit of {MAX_YAML_NODES} values or "
            f"{_MAX_EXPANDED_LENGTH // 2**20} MiB"
        )


def parse_yaml(text: str, origin: str) -> Any:
    """Parse one YAML document, or raise an `InputError` that names `origin`."""
    if len(text) > MAX_YAML_LENGTH:
        raise InputError(f"{origin} is over the limit of {MAX_YAML_LENGTH // 2**20} MiB of YAML")
    try:
        return yaml.load(text, _ConfigLoader)
    except (yaml.YAMLError, ValueError, KeyError) as error:  # the last two come from scalars such as `!!bool x`
        raise InputError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from error
