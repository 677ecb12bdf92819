"""An agent that asks a language model at each step, in the manner of NavGPT (Zhou et al., 2024)."""

import re
from collections.abc import Callable, Sequence
from string import Template
from typing import Any

from vlnkit.env.actions import STOP, Action
from vlnkit.env.observations import Observation, Observations
from vlnkit.env.policies import identify
from vlnkit.errors import InputError, some

LanguageModel = Callable[[list[str]], Sequence[str]]  # gives an answer for each prompt

PROMPT = """\
You are walking through a house, one step at a time, to follow an instruction. Stop when you have reached its end.

Instruction: $instruction

Your steps so far:
$history

What you see now:
$surroundings

Your choices:
$choices

Answer in two lines. The first is "Thought: " and a sentence on how far you have come and what is next. \
The second is "Action: " and the label of one choice, as in "Action: [1]" or "Action: [stop]".\
"""
FIELDS = ("instruction", "history", "surroundings", "choices")

ACTION = re.compile(r"\baction\s*:\s*(.*)", re.IGNORECASE)
EMPHASIS = re.compile(r"[*_`\"']")
CHOICE = r"(?:(?P<move>[0-9]{1,4})|stop(?: +(?P<object>[0-9]{1,4}))?)"
LABEL = re.compile(rf"\[ *{CHOICE} *\]", re.IGNORECASE)
BARE = re.compile(rf"(?:choice )?{CHOICE}\.?", re.IGNORECASE)


class PromptedAgent:
    """A policy that describes each observation to a language model, and reads a choice from the answer.

    Args:
        model: Gives an answer for each of a list of prompts, as ``LocalModel`` and ``RemoteModel`` do.
        prompt: A ``string.Template`` that may use ``$instruction``, ``$history``, ``$surroundings`` and ``$choices``.
    """

    def __init__(self, model: LanguageModel, prompt: str = PROMPT) -> None:
        self.model, self.prompt = model, check_prompt(prompt)
        self._histories: dict[int, list[str]] = {}

    @property
    def settings(self) -> dict[str, Any]:
        """What decides its results."""
        return {"prompt": self.prompt.template, "model": identify(self.model)}

    def __call__(self, seen: Observations) -> list[Action]:
        if seen.step == 0:
            self._histories = {row: [] for row in seen.rows.tolist()}
        agents = [(one, self._histories[row]) for one, row in zip(seen, seen.rows.tolist(), strict=True)]
        answers = self.model([self.write_prompt(one, history) for one, history in agents])
        if len(answers) != len(agents):
            raise InputError(f"The language model gave {len(answers)} answers to {len(agents)} prompts.")
        actions = [read_answer(answer, one) for answer, (one, _) in zip(answers, agents, strict=True)]
        for action, (one, history) in zip(actions, agents, strict=True):
            if action.choice is None:
                history.append("Your answer named no choice, so you did not move.")
            elif action.choice != STOP:
                history.append(f"You went {one.candidates[action.choice].describe()}")
        return actions

    def write_prompt(self, one: Observation, history: Sequence[str]) -> str:
        """Fill in the template for one agent, given a line for each of its earlier steps."""
        if one.caption() is None:
            raise InputError(
                "A prompted agent needs captions, or it sees nothing. "
                "Get them with `vlnkit download captions`, or name their folder."
            )
        return self.prompt.substitute(
            instruction=" ".join(one.instruction.split()),
            history="\n".join(f"- {line}" for line in history) or "- None.",
            surroundings=one.describe_surroundings(),
            choices=one.describe_choices(),
        )


def check_prompt(text: str) -> Template:
    """Refuse a prompt that cannot be filled in."""
    prompt = Template(text)
    if not prompt.is_valid():
        raise InputError("The prompt has a $ that starts no field. Write $$ for a dollar sign.")
    fields = prompt.get_identifiers()
    if unknown := [f"${name}" for name in fields if name not in FIELDS]:
        raise InputError(f"The prompt uses {some(unknown)}. Its fields are ${', $'.join(FIELDS)}.")
    if "choices" not in fields:
        raise InputError("The prompt must list the choices. Put $choices where they go.")
    return prompt


def read_answer(answer: str, one: Observation) -> Action:
    """Find the one legal choice that an answer names: alone, or on its last "Action:" line. Nothing is guessed."""
    plain = EMPHASIS.sub("", answer)
    lines = ACTION.findall(plain)
    said = (lines[-1] if lines else plain).strip()
    leading = LABEL.match(said) if lines and len(LABEL.findall(said)) == 1 else None
    found = leading or LABEL.fullmatch(said) or BARE.fullmatch(said)
    if found and found["move"]:
        return Action(move if (move := int(found["move"])) < len(one.candidates) else None, note=answer)
    if found and found["object"] is None:
        return Action(STOP, note=answer)
    if found and int(found["object"]) < len(one.objects):
        return Action(STOP, int(found["object"]), answer)
    return Action(None, note=answer)
