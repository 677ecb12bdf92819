"""``vlnkit recipes``, and recipe files as people write them."""

import pytest

from tests.cli.running import refusal, vlnkit
from vlnkit import InputError
from vlnkit.recipes import load_recipe, recipe_names


def test_every_recipe_is_listed_with_what_it_does(capsys):
    vlnkit("recipes")
    lines = [line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines()]
    assert [name for name, _ in lines] == recipe_names()


def test_a_copy_stands_alone_with_the_same_options_and_is_never_overwritten(tmp_path, capsys):
    for name in recipe_names():
        vlnkit("recipes", name, "--out", copy := tmp_path / f"my {name}.yaml")
        assert load_recipe(str(copy)) == load_recipe(name)
        assert copy.read_text().startswith("# ") and "extends:" not in copy.read_text()
    assert "already exists" in refusal(capsys, "recipes", "r2r-duet", "--out", copy)
    assert "r2r-captions" in refusal(capsys, "recipes", "r2r-typo")


def test_a_copy_keeps_the_remarks_on_the_values_that_apply(tmp_path, capsys):
    (tmp_path / "base.yaml").write_text("# Base.\ntrainer:\n  max_steps: 5  # short\n  devices: 1  # one\n")
    (tmp_path / "mine.yaml").write_text("# Mine.\nextends: base.yaml\ntrainer:\n  devices: 2\n")
    vlnkit("recipes", tmp_path / "mine.yaml")
    assert capsys.readouterr().out == "# Mine.\n# Base.\ntrainer:\n  max_steps: 5  # short\n  devices: 2\n"


def test_a_recipe_saved_on_windows_with_exponents_and_an_emptied_section(tmp_path):
    text = "extends: r2r-captions\n\nmodel:\n  learning_rate: 3e-4 # é\n  text_model: '1e3'\ntrainer:\n  # devices: 2\n"
    (tmp_path / "mine.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    options = load_recipe(str(tmp_path / "mine.yaml"))
    assert options["model"]["init_args"].items() >= {"learning_rate": 0.0003, "text_model": "1e3"}.items()
    assert options["trainer"] == load_recipe("r2r-captions")["trainer"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: {alpha: 0}\ndata: {}\nmodel: {gamma: 1}", "line 3: model is listed twice"),
        ("model:\n\talpha: 0", "not valid YAML"),
        ("seed_everything: 2024-13-45", "not valid YAML"),
        ("model: !!python/name:os.getcwd", "not valid YAML"),
        ("- model", "not a recipe"),
        ("trainer: 5", "trainer must hold settings"),
        ("model: {init_args: [1]}", "init_args must hold settings"),
        ("model: &m {alpha: *m}", "alias holds itself"),
        pytest.param("model: " + "[" * 40 + "]" * 40, "32 levels", id="deep"),
        pytest.param("model: " + "[" * 100_000, "32 levels", id="bottomless"),
        pytest.param("#" * 1_000_001, "The limit for such a file is 1,000,000", id="long"),
        pytest.param(
            "a0: &a0 [0]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20)),
            "too many values",
            id="aliases",
        ),
        pytest.param(f"extends: [{'r2r-duet,' * 30}]", "too many files", id="extends"),
    ],
)
def test_a_faulty_recipe_is_explained(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"(?s)mine\.yaml.*{message}"):
        load_recipe(str(tmp_path / "mine.yaml"))
