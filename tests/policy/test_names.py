import pytest
from hypothesis import given
from hypothesis import strategies as st

from guard.policy.names import RANK, anonymous, parse

SPELLINGS = {
    "claude-opus-5": "claude-opus-5",
    "Claude-Opus-5[1M]": "claude-opus-5",
    "claude-opus-4-0": "claude-opus-4",
    "claude-opus-4-10": "claude-opus-4-10",
    "claude-opus-4-20250514": "claude-opus-4",
    "claude-haiku-4-5-20251001": "claude-haiku-4-5",
    "claude-3-5-sonnet-20241022": "claude-sonnet-3-5",
    "claude-3.5-sonnet-latest": "claude-sonnet-3-5",
    "claude-3-5-sonnet-v2@20241022": "claude-sonnet-3-5",
    "claude-opus-5-5@default": "claude-opus-5-5",
    "anthropic.claude-3-haiku-20240307-v1:0:200k": "claude-haiku-3",
    "us-gov.anthropic.claude-opus-4-6-v1": "claude-opus-4-6",
    "arn:aws:bedrock:us-east-1:123456789012:inference-profile/global.anthropic.claude-haiku-5-5": "claude-haiku-5-5",
    "projects/acme/locations/global/publishers/anthropic/models/claude-opus-5": "claude-opus-5",
    "azure_ai/claude-fable-5-2-fast": "claude-fable-5-2",
    "databricks/databricks-claude-opus-4-1": "claude-opus-4-1",
    "openrouter/anthropic/claude-3.7-sonnet:thinking": "claude-sonnet-3-7",
    "~anthropic/claude-fable-latest": "claude-fable",
    "anthropic.claude-mythos-preview": "claude-mythos",
    "opus[1m]": "claude-opus",
    "haiku-4-5": "claude-haiku-4-5",
}
UNREADABLE = [
    *("", "default", "inherit", "opusplan", "<synthetic>", "gpt-5", "claude", "claude-5", "claude-v2:1"),
    *("claude-opus-45", "claude-opus-5-mini", "claude-opus-5-haiku", "not-claude-opus-5", "claude-opus-5-5-5"),
    *("claude-opus-05", "claude-opus-2025", "claude-4-opus-5", "claude-opus-5:7", "claude-opus-5 ", "my-gateway/opus"),
    *("claude-opus-\N{ARABIC-INDIC DIGIT FIVE}", "claude-haiku-4-5/claude-opus-5", "claude-opus-5,claude-haiku-4-5"),
    *("qwen-distilled-claude-opus-5", "haiku.anthropic.claude-opus-5", "claude-opus-5/", "/models/claude-opus-5"),
    "arn:aws:bedrock:us-east-2:123456789012:application-inference-profile/claude-opus-5",
]


@pytest.mark.parametrize(("name", "canonical"), SPELLINGS.items())
def test_a_spelling_is_read_by_its_grammar(name, canonical):
    assert parse(name).canonical == canonical


@pytest.mark.parametrize("name", UNREADABLE)
def test_a_name_that_is_not_understood_in_full_is_not_read(name):
    assert parse(name) is None


versions = st.tuples(st.integers(3, 19), st.integers(0, 19))


@given(
    st.sampled_from(["", "anthropic/", "eu.anthropic.", "bedrock/us-west-2/anthropic.", "gateway/team/"]),
    st.sampled_from(sorted(RANK)),
    versions,
    st.sampled_from("-."),
    st.sampled_from(["", "-20260205", "@20260205", "-20260205-v1:0", "-fast", "[1m]"]),
    st.booleans(),
)
def test_every_built_spelling_gives_back_its_parts(prefix, family, version, dot, suffix, old_order):
    number = dot.join(map(str, version))
    model = parse(f"{prefix}claude-{f'{number}-{family}' if old_order else f'{family}-{number}'}{suffix}")
    assert (model.family, model.version) == (family, version)


words = st.sampled_from([*RANK, "claude", "anthropic", "4", "5", "45", "v1", "20260205", "x", "arn", "projects"])
soups = st.lists(st.tuples(words, st.sampled_from(["-", ".", "/", ":", "@", ""])).map("".join), max_size=8).map("".join)


@given(st.one_of(st.text(), soups))
def test_any_text_is_read_as_the_one_family_that_it_names_or_not_at_all(name):
    model = parse(name)
    assert model is None or (model.family in name.lower() and parse(model.canonical).canonical == model.canonical)


@given(st.one_of(st.sampled_from([*SPELLINGS, *UNREADABLE]), soups))
def test_hiding_accounts_and_paths_never_changes_how_a_name_is_read(name):
    before, after = parse(name), parse(anonymous(name))
    assert (before and before.canonical) == (after and after.canonical)
    assert "123456789012" not in anonymous(name)
    assert not anonymous(name).startswith(("/", "projects/"))
