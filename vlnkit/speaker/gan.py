"""AIGeN-Llama's training: the generator alone, the discriminator alone, then each against the other."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from vlnkit.data.batch import Batch
from vlnkit.data.scenes import Scenes
from vlnkit.errors import InputError
from vlnkit.metrics.instructions import diversity
from vlnkit.speaker.bases import memory_advice, share_base
from vlnkit.speaker.discriminator import Discriminator
from vlnkit.speaker.gumbel import gumbel_noise
from vlnkit.speaker.module import Speaker
from vlnkit.speaker.prompts import Prompt
from vlnkit.speaker.reader import evaluating
from vlnkit.speaker.scratch import SCRATCH
from vlnkit.speaker.stages import Stage, Stages
from vlnkit.training.muon import OptimizerName
from vlnkit.utils.precision import steady_attention
from vlnkit.world.episode import Item

DISCRIMINATOR = "discriminator."


class InstructionGAN(Speaker):
    """A speaker that is trained against a discriminator (AIGeN-Llama, Rawal et al., 2025).

    One optimiser holds both networks, so the Trainer's accumulation, clipping and loss scaling apply, and a step is one
    accumulation window in every stage. Training stops after the last stage. A stage of 0 steps is left out.

    Args:
        generator: A Hugging Face causal language model, by name or folder, or ``from-scratch``.
        discriminator: Another, or the same, whose frozen weights are then held once. Only training loads it.
        discriminator_revision: Its commit on the Hub. Checkpoints record the one that was loaded.
        generator_steps: Steps in which the generator learns the real instructions.
        discriminator_steps: Steps in which the discriminator learns against the fixed generator.
        adversarial_steps: Steps in which both learn.
        optimizer: ``muon`` moves the linear layers of a network from scratch by Muon. Not in the paper.
        generator_lr: The generator's learning rate.
        discriminator_lr: The discriminator's learning rate.
        adversarial_lr_factor: Multiplies both rates in the adversarial stage.
        weight_decay: Shrinks the trained weights at each step, as AdamW does. Not in the paper.
        warmup: The share of each stage over which the rates rise from 0.
        decay: Lower the rates linearly to 0 over each stage.
        temperature: The Gumbel-softmax temperature at the first adversarial step.
        final_temperature: The same at the last.
        likelihood_weight: Weighs the first stage's loss in the adversarial stage, against collapse. Not in the paper.
        mismatch_weight: Weighs real instructions shown with another path of the batch as fakes. Not in the paper.
    """

    clips_each_group = True  # so that one network's large gradient does not shrink the other's

    def __init__(
        self,
        generator: str = "meta-llama/Llama-2-7b-chat-hf",
        discriminator: str = "openlm-research/open_llama_3b",
        *,
        discriminator_revision: str | None = None,
        generator_steps: int = 650,
        discriminator_steps: int = 100,
        adversarial_steps: int = 200,
        optimizer: OptimizerName = "adamw",
        generator_lr: float = 2e-4,
        discriminator_lr: float = 2e-3,
        adversarial_lr_factor: float = 1.0,
        weight_decay: float = 0.0,
        warmup: float = 0.0,
        decay: bool = False,
        temperature: float = 1.0,
        final_temperature: float = 0.5,
        likelihood_weight: float = 0.0,
        mismatch_weight: float = 0.0,
        **kwargs: Any,
    ) -> None:
        stages = Stages(generator_steps, discriminator_steps, adversarial_steps)
        if min(temperature, final_temperature) <= 0:
            raise InputError("temperature and final_temperature must be above 0.")
        if (
            min(generator_lr, discriminator_lr, adversarial_lr_factor, likelihood_weight, mismatch_weight, weight_decay)
            < 0
        ):
            raise InputError("Learning rates, weight_decay and the losses' weights cannot be negative.")
        if not 0 <= warmup <= 1:
            raise InputError(f"warmup is a share of each stage, between 0 and 1, not {warmup}.")
        super().__init__(generator, **kwargs)
        self.stages = stages
        self.discriminator: Discriminator | None = None
        self._random_state = torch.get_rng_state()
        self._waiting: dict[str, Tensor] = {}  # a checkpoint's weights for a discriminator that is not built

    def build_discriminator(self) -> Discriminator:
        """Give adapters to the discriminator's base, which may be the generator's, or build it from scratch."""
        settings, generator = self.settings, self.generator
        name, revision = self.base_name("discriminator"), settings.discriminator_revision
        if name == SCRATCH:
            model, tokenizer = self.small_llama(generator.words.num_embeddings).base_model, generator.tokenizer
        elif name == settings.generator and settings.lora_rank and revision in (None, settings.generator_revision):
            model, tokenizer = self.adapt(share_base(generator.model).base_model), generator.tokenizer
            settings.discriminator_revision = settings.generator_revision
        else:
            base, tokenizer = self.load_base("discriminator")
            model = self.adapt(base.base_model)
        return Discriminator(model, tokenizer, self.feature_size, generator, settings.feature_dropout)

    def use_merges(self, merges: list[str] | None) -> None:
        super().use_merges(merges)
        if self.discriminator is not None:  # it read the old vocabulary
            self.discriminator = None
            self.require_discriminator()

    def require_discriminator(self) -> Discriminator:
        """Give the discriminator, first building it with any weights that a checkpoint left for it."""
        if self.discriminator is None:
            with torch.random.fork_rng(devices=[]):  # so that its first weights do not depend on when it is built
                torch.set_rng_state(self._random_state)
                self.discriminator = self.build_discriminator().to(self.generator.device).train(self.training)
            waiting, self._waiting = self._waiting, {}
            if waiting:
                self.load_state_dict(_split(self.state_dict())[0] | waiting)
        return self.discriminator

    @memory_advice()
    def judge(self, items: Sequence[Item], scenes: Scenes) -> list[list[float]]:
        """Give, for each instruction of each item, the discriminator's probability that a person wrote it."""
        if self.discriminator is None and not self._waiting:
            raise InputError("This speaker has no discriminator. Use a checkpoint of a run with discriminator_steps.")
        owners = [row for row, item in enumerate(items) for _ in item.references]
        if not owners:
            return [[] for _ in items]
        self.check_scenes(scenes)
        prompts, discriminator = self.prompts(items, scenes), self.require_discriminator()
        tokens = self.sentences([items[row] for row in owners], [text for item in items for text in item.references])
        with evaluating(discriminator):
            verdicts = discriminator([prompts[row] for row in owners], tokens).sigmoid().cpu()
        return [each.tolist() for each in verdicts.split([len(item.references) for item in items])]

    def likelihood_loss(self, prompts: Sequence[Prompt], real: Tensor) -> Tensor:
        """Give the negative log-likelihood of each real instruction, ``[batch]``."""
        return self.generator.surprisal(prompts, real)

    def generator_loss(self, fake: Tensor) -> Tensor:
        """Give ``-log D(fake)`` (eq. 2) from the discriminator's logits, ``[batch]``."""
        return -functional.logsigmoid(fake)

    def discriminator_loss(self, real: Tensor, fake: Tensor) -> Tensor:
        """Give ``-log(1 - D(fake)) - log D(real)`` (eq. 3) from the discriminator's logits, ``[batch]``."""
        return -functional.logsigmoid(-fake) - functional.logsigmoid(real)

    def draw_noise(self, batch: Batch) -> Tensor:
        """Draw the Gumbel noise that decides a batch's fakes, ``[batch, max_tokens, vocabulary]``."""
        generator = self.generator
        return gumbel_noise((len(batch), generator.max_tokens, generator.words.num_embeddings), generator.device)

    @memory_advice()
    @steady_attention()
    def objective(
        self, batch: Batch, stage: Stage, temperature: float = 1.0, loss_scale: float = 1.0
    ) -> tuple[Tensor, dict[str, Any]]:
        """Give a loss whose backward pass gives each network the gradient of its own loss, and what to log.

        Every term is a mean over samples, so that accumulated batches add up to one large batch.
        """
        prompts, real = self.prompts(batch.items, batch.scenes), self.sentences(batch.items, _texts(batch))
        loss, logs = torch.zeros((), device=real.device), dict[str, Any]()
        if weight := {"generator": 1.0, "adversarial": self.settings.likelihood_weight}.get(stage):
            logs["likelihood_loss"] = self.likelihood_loss(prompts, real).mean()
            loss = loss + weight * logs["likelihood_loss"]
        if stage == "generator":
            return loss, logs

        discriminator, noise = self.require_discriminator(), self.draw_noise(batch)
        fake = self.generator.sample(prompts, noise)
        vectors = discriminator.embed(fake)
        if stage == "adversarial":
            vectors.requires_grad_()
        on_real, on_fake = discriminator(prompts, real), discriminator(prompts, fake, vectors)
        logs["discriminator_loss"] = self.discriminator_loss(on_real, on_fake).mean()
        logs["generator_loss"] = self.generator_loss(on_fake).mean()
        logs |= {"real_accuracy": (on_real > 0).float().mean(), "fake_accuracy": (on_fake <= 0).float().mean()}
        logs |= diversity(self.generator.decode(fake))
        loss = loss + logs["discriminator_loss"]
        if self.settings.mismatch_weight:
            logs["mismatch_loss"] = self._mismatch_loss(batch, prompts, real)
            loss = loss + self.settings.mismatch_weight * logs["mismatch_loss"]
        if stage == "adversarial":
            # The generator's loss is followed back only as far as the fakes' vectors, so it never reaches the
            # discriminator's weights. A term with that gradient then carries it on into the generator.
            with torch.autocast(real.device.type, enabled=False):
                (pull,) = torch.autograd.grad(logs["generator_loss"] * loss_scale, vectors, retain_graph=True)
            relaxed = discriminator.embed(fake, self.generator.relax(prompts, fake, noise, temperature))
            carrier = (relaxed * (pull / loss_scale)).sum()
            loss = loss + logs["generator_loss"].detach() + (carrier - carrier.detach())
            logs["temperature"] = temperature
        return loss, logs

    def _mismatch_loss(self, batch: Batch, prompts: Sequence[Prompt], real: Tensor) -> Tensor:
        if len(batch) < 2:
            raise InputError("mismatch_weight swaps instructions within a batch, so batch_size must be at least 2.")
        items = batch.items
        differs = real.new_tensor([item.id != items[row - 1].id for row, item in enumerate(items)])
        return (-functional.logsigmoid(-self.require_discriminator()(prompts, real.roll(1, dims=0))) * differs).mean()

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage != "fit":
            return
        if self.generator.words.weight.dtype == torch.float16 and self.trainer.precision != "16-mixed":
            raise InputError("Gradients underflow in an fp16 base unless the loss is scaled. Use precision=16-mixed.")
        if self.selection_score not in self.settings.metrics:
            raise InputError(f"{self.selection_score} picks the best checkpoint. Keep it among the metrics.")
        if self.stages.total > self.stages.generator:
            self.require_discriminator()

    def configure_optimizers(self) -> Any:
        settings = self.settings
        networks = [(self.generator, settings.generator_lr), (self.discriminator, settings.discriminator_lr)]
        return self.scheduled_optimizer(
            settings.optimizer,
            [{"params": list(each.trained_weights().values()), "lr": rate} for each, rate in networks if each],
            [self],
            lambda step: self.stages.rate(step, settings.warmup, settings.decay, settings.adversarial_lr_factor),
            weight_decay=settings.weight_decay,
        )

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        step, settings = self.global_step, self.settings
        temperature = self.stages.temperature(step, settings.temperature, settings.final_temperature)
        stage, loss_scale = self.stages.locate(step)[0], self.loss_scaler.get_scale() if self.loss_scaler else 1.0
        loss, logs = self.objective(batch, stage, temperature, loss_scale)
        # Lightning repeats a name's last value at later steps, so the first stage logs no name of its own.
        for name, value in ({"loss": loss} | ({} if stage == "generator" else logs)).items():
            self.log(f"train/{name}", value, prog_bar=name.endswith("loss"), batch_size=len(batch))
        return loss

    @memory_advice()
    @steady_attention()
    def backward(self, *args: Any, **kwargs: Any) -> None:
        super().backward(*args, **kwargs)

    @property
    def finished_stage(self) -> Stage | None:
        return self.stages.locate(self.global_step - 1)[0] if self.global_step else None

    @property
    def last_step(self) -> float:
        return min(super().last_step, self.stages.total)

    @property
    def at_milestone(self) -> bool:
        # The discriminator's stage leaves the generator, and so its scores, as they were.
        return super().at_milestone or self.global_step in (self.stages.generator, self.stages.total)

    def on_train_start(self) -> None:
        super().on_train_start()
        self._stop_after_last_stage()

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        super().on_train_batch_end(outputs, batch, batch_idx)
        self._stop_after_last_stage()

    def _stop_after_last_stage(self) -> None:
        if self.global_step >= self.stages.total:
            self.trainer.should_stop = True

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:  # type: ignore[override]
        state = super().state_dict(*args, **kwargs)
        state.update({kwargs.get("prefix", "") + key: tensor for key, tensor in self._waiting.items()})
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        if self.discriminator is not None:
            return super().load_state_dict(state_dict, strict, assign)
        self._waiting = {}
        others, waiting = _split(state_dict)
        report = super().load_state_dict(others, strict, assign)
        self._waiting = waiting
        return report

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if _split(checkpoint["state_dict"])[1]:
            self._pin_discriminator(checkpoint["hyper_parameters"])

    def take_weights(self, state: Mapping[str, Tensor], stored: Mapping[str, Any]) -> str:
        others, theirs = _split(state)
        if not theirs or stored["discriminator"] != self.base_name("discriminator"):
            self.load_state_dict(others | _split(self.state_dict())[1])
            return "the generator alone"
        self._pin_discriminator(stored)
        self.load_state_dict(state)
        return "the generator and the discriminator"

    def _pin_discriminator(self, stored: Mapping[str, Any]) -> None:
        settings = self.settings
        if self.discriminator is None and settings.discriminator == stored["discriminator"]:
            settings.discriminator_revision = settings.discriminator_revision or stored["discriminator_revision"]
        self.check_base("discriminator", stored)


def _texts(batch: Batch) -> list[str]:
    if silent := next((episode for episode in batch.episodes if episode.instruction.text is None), None):
        raise InputError(f"Episode {silent.instr_id} has no text to learn from. Use annotations with 'instructions'.")
    return [episode.instruction.text or "" for episode in batch.episodes]


def _split(state: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Give the weights that are not the discriminator's, and those that are."""
    own = {key: tensor for key, tensor in state.items() if key.startswith(DISCRIMINATOR)}
    return {key: tensor for key, tensor in state.items() if key not in own}, own
