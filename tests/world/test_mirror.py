import pytest

from vlnkit.world import Episode, Instruction, Item
from vlnkit.world.mirror import is_english, mirror, swap_sides

ITEM = Item("r2r", "1", "house", ("a", "b"), 0.0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Turn left, then RIGHT.", "Turn right, then Left."),
        ("the leftmost right-hand door", "the rightmost left-hand door"),
        ("Go clockwise, not counter-clockwise", "Go counterclockwise, not clockwise"),
        ("turn right and stop right by the bright leftovers", "turn left and stop right by the bright leftovers"),
    ],
)
def test_sides_are_exchanged(text, expected):
    assert swap_sides(text) == expected


def test_token_ids_are_kept_only_with_the_same_words():
    same, other = (mirror(Episode("1_0", ITEM, Instruction(text, (1, 2)))) for text in ("go up", "go left"))
    assert (same.instruction, other.instruction) == (Instruction("go up", (1, 2)), Instruction("go right"))
    assert same.mirrored


@pytest.mark.parametrize(
    ("text", "english"),
    [
        ("Turn left at the café.", True),
        ("Geh links in den Flur.", False),
        ("向左转, stop at the 沙发旁边的桌子", False),
    ],
)
def test_english_is_told_from_other_languages(text, english):
    assert is_english(text) == english
