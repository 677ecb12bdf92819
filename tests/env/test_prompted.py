import shutil

import pytest

from tests.env.flat_root import write_flat
from vlnkit.env import STOP, Environment, LocalModel, PromptedAgent, evaluate
from vlnkit.env.observations import SeenObject
from vlnkit.env.prompted import read_answer
from vlnkit.errors import InputError

CHAT = "{% for one in messages %}<s>{{ one.content }}</s>{% endfor %}"
ANSWERS = {
    "Thought: 2 doors.\nAction: [1]": (1, None),
    "**Action:** `0`.": (0, None),
    "Action: [0]\nNo, wait.\nFinal action:\n[STOP] here": (STOP, None),
    "Action: [stop 0]": (STOP, 0),
    " 1 ": (1, None),
    "stop.": (STOP, None),
    "": (None, None),
    "I would not stop at 1 door.": (None, None),
    "Action: 1.9 m": (None, None),
    "Action: [0] or [1]": (None, None),
    "Action: not [1]": (None, None),
    "Action: -1": (None, None),
    "Action: [2]": (None, None),
    "Action: [stop 1]": (None, None),
    "Action: [1": (None, None),
    "[0] ahead\n[1] left": (None, None),
}


def test_only_an_answer_that_names_one_legal_choice_is_a_decision(tmp_path):
    one = Environment(write_flat(tmp_path, "ab"), split="split.json").reset()[0]
    one.objects.append(SeenObject(0, 0, 0.1, 0.1, None))
    actions = [read_answer(answer, one) for answer in ANSWERS]
    assert {action.note: (action.choice, action.object) for action in actions} == ANSWERS


def test_the_model_is_told_its_steps_and_its_failures_are_counted(tmp_path, capsys):
    prompts, answers = [], iter(["Action: [0]", "Who knows?", "Action: [stop]"])

    def model(asked):
        prompts.extend(asked)
        return [next(answers)]

    agent = PromptedAgent(model, '{"go": "$instruction"} for $$1\n$history\n$choices')
    result = evaluate(agent, write_flat(tmp_path, "ab"), split="split.json")
    assert prompts[2].splitlines()[:3] == [
        '{"go": "Walk ab."} for $1',
        "- You went ahead, 4.0 m: a view 12",
        "- Your answer named no choice, so you did not move.",
    ]
    assert (result.scores["sr"], result.scores["unanswered"]) == (100, 1)
    assert result.trajectories[0].notes == ["Action: [0]", "[No choice] Who knows?\nAction: [stop]"]
    assert "named no choice" in capsys.readouterr().err


@pytest.mark.parametrize(
    "prompt, message", [("$choices $goal", "goal"), ("$choices 5$", "dollar"), ("Go.", "must list")]
)
def test_a_prompt_that_cannot_be_filled_is_refused(prompt, message):
    with pytest.raises(InputError, match=message):
        PromptedAgent(list, prompt)


def test_it_does_not_walk_blind(demo_root):
    with pytest.raises(InputError, match="needs captions"):
        evaluate(PromptedAgent(list), demo_root, captions=False)


def test_a_local_model_answers_a_batch_as_it_answers_each_prompt(tiny_llama, tmp_path):
    with pytest.raises(InputError, match="no chat template"):
        LocalModel(tiny_llama)
    (shutil.copytree(tiny_llama, tmp_path / "chat") / "chat_template.jinja").write_text(CHAT)
    model = LocalModel(tmp_path / "chat", max_tokens=5, answer_start="Action:")
    model.model.float()  # in bf16, padding can change a near tie
    prompts = ["Go.", "Walk into the kitchen and stop by the sink."]
    answers = model(prompts)
    assert answers == [model([prompt])[0] for prompt in prompts] and answers[0] != answers[1]
    assert all(answer.startswith("Action:") for answer in answers)
    with pytest.raises(InputError, match="do not fit"):
        model(["~" * 3000])
