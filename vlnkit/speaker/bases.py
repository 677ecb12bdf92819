"""Pretrained language models: loaded in NF4 or in full, shared between networks, and given adapters."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch
from transformers import AutoModelForCausalLM

from vlnkit.errors import InputError
from vlnkit.speaker.scratch import cpu_attention
from vlnkit.utils import hugging_face
from vlnkit.utils.hugging_face import load_model, load_nf4_model
from vlnkit.utils.precision import default_device, fastest_dtype

Quantization = Literal["nf4"] | None
BaseDtype = Literal["auto", "float32", "bfloat16", "float16"]


@contextmanager
def memory_advice() -> Iterator[None]:
    """Turn running out of memory into an error that names the settings which need less."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
            raise
        raise InputError(
            "The speaker ran out of memory. Halve data.batch_size and double trainer.accumulate_grad_batches, which "
            "gives the same updates, or lower data.eval_batch_size. Keep quantization=nf4 and "
            "gradient_checkpointing=true, or choose smaller models."
        ) from error


def load_tokenizer(name: str, revision: str | None = None, setting: str | None = None) -> Any:
    """Load a model's tokenizer, which must be able to end a sentence."""
    tokenizer = hugging_face.load_tokenizer(name, revision, setting)
    if tokenizer.eos_token_id is None:
        raise InputError(f"The tokenizer of {name} has no end-of-sequence token. Choose a causal language model.")
    return tokenizer


def local_rank() -> int:
    """Give this process's number on its machine, as Lightning and torchrun set it, or else as srun does."""
    return int(os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or 0)


@memory_advice()
def load_base(name: str, revision: str | None, quantization: Quantization, dtype: BaseDtype = "auto") -> Any:
    """Load a causal language model. In NF4 each weight is quantised as it is read, on this process's own GPU."""
    if quantization is None:
        stored = torch.float32 if dtype == "auto" else getattr(torch, dtype)
        return load_model(AutoModelForCausalLM, name, revision=revision, dtype=stored)
    device = default_device()
    if device.type == "cuda":
        device = torch.device("cuda", local_rank() % torch.cuda.device_count())
    stored = fastest_dtype(device) if dtype == "auto" else getattr(torch, dtype)
    model = load_nf4_model(AutoModelForCausalLM, name, device, stored, revision=revision)
    for layer in model.modules():
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            # Otherwise the first evaluation repacks the weights for a kernel that passes no gradient.
            layer.support_avx512bf16_for_cpu = False
    return model


def add_adapters(model: Any, rank: int, alpha: float, dropout: float) -> Any:
    """Freeze a model and put LoRA on each of its linear layers but the output."""
    from peft import LoraConfig, get_peft_model

    from vlnkit.speaker.lora import FrozenLinear, LoraLinear

    config = LoraConfig(
        task_type="CAUSAL_LM" if model.can_generate() else None,
        r=rank,
        lora_alpha=alpha,
        lora_dropout=dropout,
        target_modules="all-linear",
        fan_in_fan_out=any(type(layer).__name__ == "Conv1D" for layer in model.modules()),
    )
    if not getattr(model, "is_quantized", False):
        config._register_custom_module({torch.nn.Linear: LoraLinear})  # as PEFT's guide to custom models does
        for layer in model.modules():
            if type(layer) is torch.nn.Linear:
                layer.forward = FrozenLinear(layer)  # type: ignore[method-assign, assignment]
    if model.is_backend_compatible() and model.config._attn_implementation == "sdpa":
        model.set_attn_implementation(cpu_attention())
    return get_peft_model(model, config)


@contextmanager
def folded_adapters(model: Any) -> Iterator[None]:
    """Run each adapted layer as one product, under a CPU's autocast. The weights must not change meanwhile."""
    folds = torch.is_autocast_enabled("cpu") and model.device.type == "cpu"
    layers = [layer for layer in model.modules() if folds and hasattr(layer, "folded")]  # without importing PEFT
    try:
        for layer in layers:
            layer.folded = layer.fold()
        yield
    finally:
        for layer in layers:
            layer.folded = None


def recompute_layers(model: Any) -> None:
    """Have a model run each layer again in the backward pass, instead of keeping its activations."""
    # Newer versions of transformers warn at the older name.
    enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
    enable({"use_reentrant": False})
    model.disable_input_require_grads()  # only the reentrant kind needs gradients for frozen embeddings


def share_base(adapted: Any) -> Any:
    """Give a second module tree, without adapters, over a model's frozen tensors.

    Switching adapters within one tree would not do: gradient checkpointing runs the forward pass again during the
    backward pass, with whichever adapter is active by then.
    """
    frozen = [weight for name, weight in adapted.named_parameters() if "lora_" not in name]
    scales = [weight.quant_state for weight in frozen if hasattr(weight, "quant_state")]
    twin = copy.deepcopy(adapted, {id(kept): kept for kept in frozen + scales}).unload()
    vars(twin).pop("peft_config", None)
    return twin
