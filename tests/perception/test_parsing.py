import pytest

from vlnkit.perception import parse_answer

THREE = ["desk", "chair", "coffee table"]


def test_the_papers_sample():
    answer = "desk, chair, television, sofa, coffee table, fruits"
    assert parse_answer(answer) == ["desk", "chair", "television", "sofa", "coffee table", "fruit"]


@pytest.mark.parametrize(
    "answer",
    [
        " Desk, Chairs, and a coffee table.",
        "desk\r\nchair\r\ncoffee table\r\n",
        "desk; chair; coffee table; etc.",
        "Desk. Chair. Coffee table.",
        "1. Desk\n2. Chair\n3. Coffee table",
        "1) desk 2) chair 3) coffee table",
        "1.Desk\n2.Chair\n3.Coffee table",
        "- desk\n- chair (wooden, brown)\n- coffee table\n\nLet me know if you need anything else!",
        "Sure! Here are the objects:\n\n* **Desk**: a large desk, which stands by the window.\n• Chair\n* Coffee table",
        "1. Furniture: desk, chair\n2. Coffee table - it is low",
        "**Furniture:**\n- Seating and work:\n  - desk\n  - chair\n- coffee table",
        "The objects that appear in the image are: desk, chair, coffee table",
        "The image shows a desk, two chairs and a coffee table. They are arranged neatly.",
        "In the image, there is a desk. There are also 4 chairs and a coffee table in the corner.",
        "The image features a living room with a desk, a chair and a coffee table.",
        "There are several objects in the image, including a desk, a pair of chairs and a coffee table.",
        "I'm sorry, I cannot be sure, but I can see a desk, a chair & a coffee table.",
        "desk, chair, desks, Chair, a desk, coffee table, chair, wall, the floor",
        "[Desk, Chair, Coffee table].",
        '["desk", "chair", "coffee table"]',
        "desk, chair, coffee table\nThere are no other objects.",
    ],
)
def test_what_models_write(answer):
    assert parse_answer(answer) == THREE


@pytest.mark.parametrize(
    ("answer", "names"),
    [
        ("desk, chair, coffee ta", ["desk", "chair"]),
        ("desk, chair,", ["desk", "chair"]),
        ("1. desk\n2. chair\n3. cof", ["desk", "chair"]),
        ("1. desk\n2. chair\n3", ["desk", "chair"]),
        ("1. Desk\n2. Chair\n3. Wall\n4.", ["desk", "chair"]),
        ("There is a desk and a cha", ["desk"]),
        ("desk, chair, lamp (bro", ["desk", "chair"]),
        ("des", []),
    ],
)
def test_a_cut_off_item_is_dropped(answer, names):
    assert parse_answer(answer, cut_off=True) == names


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "None.",
        "N/A",
        "I'm sorry, but I can\N{RIGHT SINGLE QUOTATION MARK}t help with that.",
        "As an AI language model, I am unable to see images.",
        "There are no objects in this image.",
        "The image does not contain any objects, furniture or people.",
        "The image is too blurry to identify anything.",
        "Unfortunately, I don't see any objects. Please provide another photo.",
    ],
)
def test_a_refusal_names_nothing(answer):
    assert parse_answer(answer) == []


def test_names_that_look_like_grammar_stay_whole():
    answer = "chest of drawers, built-in shelf, trash can, picture, notebook, 3d printer, ironing board"
    assert parse_answer(answer) == ["chest of drawer", *answer.split(", ")[1:]]
