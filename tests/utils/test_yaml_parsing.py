import pytest

from causalturn.utils.errors import InputError
from causalturn.utils.yaml_parsing import parse_yaml


def build_alias_chain(template):
    lines = (f"k{index}: &k{index} " + template.format(f"*k{index - 1}, " * 9) for index in range(1, 12))
    return "\n".join(["k0: &k0 {a: 1}", *lines])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (build_alias_chain("[{}]"), "aliases expanded"),
        (build_alias_chain("{{<<: [{}]}}"), "aliases expanded"),
        (f"a: &a {'x' * 50_000}\nb: [{'*a, ' * 400}]", "aliases expanded"),
        ("a: &a [*a]", "cyclic"),
        ("[" * 5000, "50 levels"),
        ("#" * (2**20 + 1), "1 MiB"),
        ("a: 1\na: 2", "given twice"),
        ("a: !!bool maybe", "not valid YAML"),
    ],
    ids=["aliases", "merges", "long-aliases", "cycle", "depth", "size", "duplicate", "tag"],
)
def test_invalid_yaml_is_an_input_error(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_yaml(text, "config.yaml")


def test_dates_and_ids_stay_strings_and_aliases_are_expanded():
    values = parse_yaml("a: &a [2024-01-05, 2024-13-45, 017, 17]\nb: *a", "config.yaml")
    assert values["a"] == values["b"] == ["2024-01-05", "2024-13-45", "017", 17]
