from vlnkit.world import Decision, Episode, Instruction, Item, Target, Trajectory


def test_notebooks_show_the_facts_and_markup_stays_text():
    instruction = Instruction("Find the <b>cup</b>.")
    item = Item("reverie", "<b>", "<b>", ("a", "<b>"), 1.5708, (instruction,), Target(id="6", name="<b>"))
    walk = Trajectory("<b>", ["a", "<b>"], "<b>", decisions=[Decision("a", 0.25, {})])
    pages = [shown._repr_html_() for shown in (item, Episode("<b>", item, instruction), walk)]
    assert not any("<b>" in page for page in pages)
    assert all("a → &lt;b&gt;" in page for page in pages)
    assert "Find the &lt;b&gt;cup" in pages[1] and "90°" in pages[1] and "25%" in pages[2]
