"""Decoding with a cache gives what reading each whole sentence again does."""

import copy

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoConfig, AutoModelForCausalLM

from vlnkit.speaker import bases
from vlnkit.speaker.caches import SHARING_FAMILIES, CopiedBranches, SharedBranches, read_prompts
from vlnkit.speaker.decoding import continue_prompts

SIZES = {"vocab_size": 20, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = {"intermediate_size": 32, "num_key_value_heads": 2, "head_dim": 8, "sliding_window": None, "pad_token_id": 0}
PRESENT = torch.tensor([[1, 1, 1, 1], [0, 0, 1, 1]])


def build(family, **options):
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **SIZES, **options, initializer_range=0.3, bos_token_id=0, eos_token_id=0)
    return AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize(
    ("family", "options", "kind"),
    [
        *((family, GROUPED, SharedBranches) for family in SHARING_FAMILIES if family != "gpt2"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, SharedBranches),
        ("mistral", GROUPED | {"sliding_window": 3}, CopiedBranches),
        ("bloom", {}, CopiedBranches),
    ],
)
@torch.no_grad()
def test_each_sentence_gets_its_own_logits_though_common_starts_are_computed_once(family, options, kind):
    model, inputs, copies = build(family, **options), torch.randn(2, 4, 32), 20
    wanted = torch.randint(1, 4, (2 * copies, 6))
    wanted[::3, 2] = wanted[::4, 4] = 0
    wanted *= wanted.bool().cumprod(dim=1)
    seen, sizes = torch.zeros(2 * copies, 6, 20), []

    def choose(logits, branch, rows, place):
        seen[rows, place] = logits[branch]
        sizes.append(len(logits))
        return wanted[rows, place]

    assert continue_prompts(model, inputs, PRESENT, choose, 0, 6, copies).equal(wanted)
    assert sizes[:2] == [2, 6]
    for row, tokens in enumerate(wanted):
        prompt, fed = inputs[row // copies][PRESENT[row // copies].bool()], tokens[:-1][tokens[:-1] > 0]
        whole = torch.cat([prompt, model.get_input_embeddings()(fed)])
        expected = model(inputs_embeds=whole[None]).logits[0, len(prompt) - 1 :]
        assert_close(seen[row, : len(expected)], expected, atol=1e-4, rtol=1e-4)
    with read_prompts(model, inputs, PRESENT, 1) as (branches, _):
        assert type(branches) is kind


def test_adapters_under_autocast_give_pefts_own_output_and_gradients():
    from peft import LoraConfig, get_peft_model

    base, tokens = build("llama", **GROUPED), torch.arange(12).view(2, 6)
    theirs = get_peft_model(copy.deepcopy(base), LoraConfig(r=4, lora_alpha=8, target_modules="all-linear"))
    ours = bases.add_adapters(base, 4, 8, 0.0)
    with torch.inference_mode(), torch.autocast("cpu"):
        ours(input_ids=tokens)  # the weights that this converts are then replaced
    ours.load_state_dict({name: each + 0.1 * torch.randn_like(each) for name, each in theirs.state_dict().items()})
    theirs.load_state_dict(ours.state_dict())
    results = []
    for model in (ours, theirs):
        with torch.autocast("cpu"):
            logits = model(input_ids=tokens).logits.float()
        gradients = torch.autograd.grad(logits.square().sum(), [w for w in model.parameters() if w.requires_grad])
        results.append((logits, torch.cat([each.flatten() for each in gradients])))
    for got, expected in zip(*results, strict=True):
        assert (got - expected).norm() < 0.1 * expected.norm()

    with torch.no_grad(), torch.autocast("cpu"):
        before = ours(input_ids=tokens).logits
        with bases.folded_adapters(ours):
            folded = ours(input_ids=tokens).logits
        assert ours(input_ids=tokens).logits.equal(before)
    assert 0 < (folded - before).norm() < 0.1 * before.norm()
