import numpy as np
import pytest

from hybrid.lang.phones import PhoneSet


@pytest.mark.parametrize(
    "expected_sets",
    [
        ["AH0 AH1 AH2", "EY0 EY1 EY2", "B"],
        ["a a1 a4", "ang1 ang4", "zh"],
        ["a_35 a_55", "i_35 i_55"],
        ["a˥ a˨˩", "i˥ i˨˩"],
        ["a \u02c8a", "i \u02c8i"],
    ],
)
def test_stress_and_tone_variants_share_tree_root(expected_sets):
    phones = PhoneSet.from_names(" ".join(expected_sets).split())
    names_by_root = {}
    for name in phones.names:
        root = phones.root_indices[phones.symbols.index(f"{name}_I")]
        names_by_root.setdefault(root, []).append(name)
    assert sorted(map(" ".join, names_by_root.values())) == sorted(["SIL", "SPN", *expected_sets])


def test_tone_questions_group_phones_by_mark():
    phones = PhoneSet.from_names(["AH0", "AH1", "EY0", "EY1", "B"])
    questions = [{phones.names[base] for base in phones.base_indices[mask]} for mask in phones.tone_questions]
    assert questions == [{"AH0", "EY0"}, {"AH1", "EY1"}]


@pytest.mark.parametrize("names", ["AH EY B", "p1 p2 p11 p12", "1 2 11 12 21 22", "e E 2 9 r r1", "a1 b1"])
def test_phones_without_variants_keep_separate_roots(names):
    phones = PhoneSet.from_names(names.split())
    np.testing.assert_array_equal(phones.root_indices, phones.base_indices)
    assert phones.tone_questions.shape == (0, len(phones))
