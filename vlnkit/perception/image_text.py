"""Ask an image-text model which objects a view shows, as WPCL does."""

from typing import Any

import torch
from torch import Tensor

from vlnkit.errors import InputError
from vlnkit.perception.answers import Answer
from vlnkit.perception.presets import LABELLER_BATCH, MAX_TOKENS, LabellerChoice, portable_name
from vlnkit.utils.hugging_face import load_model, load_nf4_model, load_pretrained
from vlnkit.utils.precision import fastest_dtype

# WPCL, section III-A.
PROMPT = (
    "Give me a list of objects that appear in the given image. Ignore the general environmental objects such as "
    "walls, floors or rooftops. Please only answer with a list of objects, and separate each object by a comma."
)
IMAGE, END_OF_TURN = "<image>", "<end_of_utterance>"
# The documented formats of the model types that have no chat template.
TEMPLATES = {
    "blip-2": "Question: {prompt} Answer:",
    "idefics": f"User: {{prompt}}{IMAGE}{END_OF_TURN}\nAssistant:",
}


class ImageTextModel:
    """Any image-text model of transformers, decoded greedily.

    Args:
        choice: The model and its prompt format.
        device: Where to load it.
        batch_size: Views in a batch.
        four_bit: Quantise the weights to NF4 as they are read.
        max_tokens: Where an answer is cut off.
    """

    def __init__(
        self,
        choice: LabellerChoice,
        device: torch.device,
        batch_size: int = LABELLER_BATCH,
        four_bit: bool = False,
        max_tokens: int = MAX_TOKENS,
    ) -> None:
        from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

        self.processor = load_pretrained(AutoProcessor, choice.name, **choice.image_options)
        self.model_type = load_pretrained(AutoConfig, choice.name).model_type
        self.text = self._text(choice)
        self.dtype, self.batch_size, self.max_tokens = fastest_dtype(device), batch_size, max_tokens
        loader, name = AutoModelForImageTextToText, choice.name
        if four_bit:
            self.model = load_nf4_model(loader, name, device, self.dtype, unused=())
        else:
            self.model = load_model(loader, name, unused=(), dtype=self.dtype, device_map={"": device})
        self.source = {
            "input": "images",
            "model": portable_name(choice.name),
            "kind": "image-text",
            "prompt": self.text,
            "max_tokens": max_tokens,
            "four_bit": four_bit,
            **choice.image_options,
        }

    @torch.inference_mode()
    def __call__(self, images: Tensor, place: object = None) -> list[Answer]:
        """Give the answer for each of the uint8 images ``[n, 3, height, width]``."""
        return [answer for batch in images.split(self.batch_size) for answer in self._answer(batch)]

    def inputs(self, images: Tensor) -> Any:
        """Give what the model reads. Images of one size have prompts of one length, so nothing is padded."""
        pictures = list(images.cpu())
        if self.model_type == "idefics":  # its processor takes the image in the midst of the text
            before, _, after = self.text.partition(IMAGE)
            prompts = [[before, picture, after] for picture in pictures]
            return self.processor(text=prompts, add_end_of_utterance_token=False, return_tensors="pt")
        begin = self.processor.tokenizer.bos_token
        return self.processor(
            images=[[picture] for picture in pictures],
            text=[self.text] * len(pictures),
            add_special_tokens=not (begin and self.text.startswith(begin)),
            return_tensors="pt",
        )

    def _text(self, choice: LabellerChoice) -> str:
        if template := choice.template or TEMPLATES.get(self.model_type):
            return template.replace("{prompt}", PROMPT)
        if not getattr(self.processor, "chat_template", None):
            raise InputError(
                f"{choice.name} has no chat template. Give the format from its documentation, such as "
                "--template 'USER: <image> {prompt} ASSISTANT:'."
            )
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PROMPT}]}
        return self.processor.apply_chat_template([turn], add_generation_prompt=True)

    def _answer(self, images: Tensor) -> list[Answer]:
        tokenizer, ends = self.processor.tokenizer, self._end_tokens()
        inputs = self.inputs(images).to(self.model.device, self.dtype)
        prompt, image_token = inputs["input_ids"], getattr(self.model.config, "image_token_id", None)
        if image_token is not None and image_token not in prompt:  # BLIP-2 would answer without looking
            raise InputError(f"The prompt {self.text!r} has no place for the image. Check the template and processor.")
        # Idefics's documentation bars the tokens that would ask for another image.
        barred = [IMAGE, "<fake_token_around_image>"] if self.model_type == "idefics" else []
        rows = self.model.generate(
            **inputs,
            do_sample=False,
            num_beams=1,
            max_new_tokens=self.max_tokens,
            eos_token_id=ends,
            suppress_tokens=tokenizer.convert_tokens_to_ids(barred) or None,
        )
        if rows[:, : prompt.shape[1]].equal(prompt):  # an encoder-decoder does not repeat it
            rows = rows[:, prompt.shape[1] :]
        answers = []
        for row in rows.tolist():
            end = next((position for position, token in enumerate(row) if token in ends), None)
            answers.append(Answer(tokenizer.decode(row[:end], skip_special_tokens=True).strip(), cut_off=end is None))
        return answers

    def _end_tokens(self) -> list[int]:
        """Gather the tokens that end an answer. Models keep them in different places."""
        tokenizer = self.processor.tokenizer
        named = [
            self.model.generation_config.eos_token_id,
            getattr(self.model.config.get_text_config(), "eos_token_id", None),
            tokenizer.eos_token_id,
            tokenizer.get_added_vocab().get(END_OF_TURN),
        ]
        return sorted(
            {end for ends in named for end in (ends if isinstance(ends, list) else [ends]) if end is not None}
        )
