"""One turn of the loop: from a speaker, and perhaps a follower, to a file that trains an agent."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, get_args

import torch

from vlnkit.agent.text import BERT
from vlnkit.augment.models import Model
from vlnkit.augment.output import FORMAT_VERSION, Record, check_outputs, read_makers, record_path, write_annotations
from vlnkit.augment.paths import sample_paths
from vlnkit.augment.stages import MODEL_MADE, Batches, Follow, Judge, Speak, Stage, batched, keep
from vlnkit.errors import InputError
from vlnkit.jobs.journal import SETTINGS, Journal, name_of, sole_job
from vlnkit.jobs.launching import Devices
from vlnkit.utils.cache import digest
from vlnkit.utils.hugging_face import load_tokenizer
from vlnkit.utils.reading import PathLike
from vlnkit.utils.writing import atomic
from vlnkit.world.episode import Instruction, Item

Filter = Literal["none", "discriminator", "follower", "both"]
BATCH_SIZE, BATCH_MEMORY = 64, 12e9  # 64 sentences of Llama-2-7B keep about 3 GB of keys and values


def augment(
    out: PathLike,
    speaker: PathLike | None = None,
    follower: PathLike | None = None,
    *,
    filter: Filter | None = None,
    spoken: PathLike | None = None,
    paths: int | None = None,
    houses: Sequence[str] = (),
    per_path: int = 1,
    decoding: Mapping[str, Any] | None = None,
    threshold: float | None = None,
    seed: int = 0,
    root: PathLike | None = None,
    task: str | None = None,
    speaker_data: Mapping[str, Any] | None = None,
    follower_data: Mapping[str, Any] | None = None,
    encodings: bool = True,
    batch_size: int | None = None,
    devices: int | None = None,
    accelerator: str | None = None,
    overwrite: bool = False,
    trust: bool = False,
) -> Record:
    """Sample new paths, describe them, filter the descriptions, and write them as an annotation file.

    The models run in turn, each alone in memory. A call that was cut short goes on where it stopped.

    Args:
        out: A .json or .jsonl file.
        speaker: A speaker's checkpoint, folder or Hub name.
        follower: The same for a follower.
        filter: Whose test an instruction must pass. By default the follower's, if there is one.
        spoken: An earlier output to filter, in place of sampling and speaking.
        paths: How many to sample. By default as many as the training split has.
        houses: Names of houses or of splits. By default the training houses; any other is marked ``pre_explored``.
        per_path: Instructions for each path. Several need sampling or beams.
        decoding: Replaces the speaker's settings, such as ``{"sample": True, "top_p": 0.9}``.
        threshold: The probability of being real that the discriminator must give. By default 0.5.
        seed: Decides the paths and the sampled words.
        root: The data root. By default that of each model's training.
        task: The benchmark, where the models do not say, or have several.
        speaker_data: Replaces DataModule options of the speaker's training, such as ``view_features``.
        follower_data: The same for the follower.
        encodings: Add ``instr_encodings``, the ids of uncased BERT's tokenizer, which DUET needs.
        batch_size: Sentences at once. By default 64 for each 12 GB of the GPU.
        devices: How many GPUs, or processes on a CPU. By default all GPUs.
        accelerator: ``cpu`` or ``cuda``. By default the GPU if there is one.
        overwrite: Replace ``out`` and its record if they exist.
        trust: Let the models import any class that they name.
    """
    out, filter = Path(out).expanduser(), filter or ("follower" if follower else "none")
    _check_roles(filter, speaker, follower, spoken)
    if spoken and (paths or houses or decoding or per_path != 1 or seed):
        raise InputError("--spoken takes its paths and sentences from the file. Leave out the options that make them.")
    if any(count is not None and count < 1 for count in (paths, per_path, batch_size)) or seed < 0:
        raise InputError("--paths, --per-path and --batch-size must be at least 1, and --seed at least 0.")
    if "instructions_per_path" in (decoding or {}):
        raise InputError("Give the number of instructions for each path with --per-path.")
    with sole_job(out), sole_job(record_path(out)):
        check_outputs(out, overwrite, [speaker, follower, spoken])
        hardware = Devices.choose(devices, accelerator)
        size, models = batch_size or _fitting_batch_size(hardware.accelerator), {}
        for kind, path, options in (("speaker", speaker, speaker_data), ("follower", follower, follower_data)):
            if path:
                models[kind] = Model.open(
                    path, kind, task, {**({"root": root} if root else {}), **(options or {})}, trust
                )
                task, _ = models[kind].task, models[kind].data().scenes  # missing features fail now, not hours later
            elif options:
                raise InputError(f"--{kind}-data applies only with --{kind}. Leave it out.")
        data, sieves = next(iter(models.values())).data(), _sieves(filter, models, size, threshold)
        tokenizer, journal = _bert_tokenizer() if encodings else None, Journal(out)

        stages: list[Stage] = sieves
        if spoken:
            file = Path(spoken).expanduser().absolute()
            made_by, source = read_makers(file), dict[str, Any](file=str(file), sha256=digest(file))
            batches = _begin(journal, source, map(_text_only, data.items(str(file))), size)
        else:
            speak = Speak(models["speaker"], size, {**(decoding or {}), "instructions_per_path": per_path})
            made_by, source, stages = {}, {"paths": paths, "houses": houses, "seed": seed}, [speak, *sieves]
            # No benchmark's id has letters, and no other run's has these digits.
            prefix = f"aug{name_of(source, speak.model.sha256, speak.decoding)}n"
            sampled = sample_paths(data, paths, houses, seed, prefix)
            batches = _begin(journal, source | speak.record, sampled, speak.paths_at_once).through(
                speak, seed, hardware
            )
        batches, counts = _sift(batches, sieves, hardware)

        marked = sorted({item.scan for batch in batches for item in batch if item.pre_explored})
        roles = {stage.role: stage.record for stage in stages}
        record = Record(FORMAT_VERSION, data.task, source, roles, counts, sum(map(len, batches)), marked)
        made_by |= {stage.role: f"{stage.model.path.name} {stage.model.sha256[:12]}" for stage in stages}
        with atomic(out) as staged:  # so the record is never written for a file that then fails
            write_annotations(staged, batches, made_by, tokenizer)
            record.save(out)
        journal.discard()
    return record


def _sift(batches: Batches, sieves: Sequence[Stage], hardware: Devices) -> tuple[Batches, dict[str, int]]:
    """Drop the duplicates and what each filter refuses, and count the instructions that each step leaves."""
    journal, counts = batches.journal, {"spoken": _count(batches)}
    batches = Batches.write(journal, _without_duplicates(batches))
    counts["distinct"] = _count(batches)
    if not counts["distinct"]:
        raise InputError(f"No instruction has a word in it, so {journal.out} is not written. Train the speaker longer.")
    for sieve in sieves:
        batches = batches.through(sieve, 0, hardware)
        counts[sieve.role] = _count(batches)
        if not counts[sieve.role]:
            raise InputError(
                f"The {sieve.role} passed none of the instructions, so {journal.out} is not written. They are kept in "
                f"{journal.folder}: run again with another --filter, --threshold or --follower."
            )
    return batches, counts


def _check_roles(filter: str, speaker: object, follower: object, spoken: object) -> None:
    if filter not in get_args(Filter):
        raise InputError(f"There is no filter {filter!r}. Choose from {', '.join(get_args(Filter))}.")
    if spoken and filter == "none":
        raise InputError("--spoken filters an earlier file. Give --follower, or --speaker and --filter discriminator.")
    needs = {
        "--speaker": (speaker, not spoken or filter in ("discriminator", "both")),
        "--follower": (follower, filter in ("follower", "both")),
    }
    for option, (given, needed) in needs.items():
        if needed and not given:
            raise InputError(f"Give {option} CHECKPOINT.")
        if given and not needed:
            raise InputError(f"With --filter {filter}, {option} would not be used. Leave it out, or change the filter.")


def _sieves(filter: Filter, models: Mapping[str, Model], batch_size: int, threshold: float | None) -> list[Stage]:
    sieves: list[Stage] = []
    if filter in ("discriminator", "both"):
        if not models["speaker"].judges:
            raise InputError(
                f"{models['speaker'].path} holds no trained discriminator. Use a checkpoint from after the "
                "discriminator's stage, such as last.ckpt, or another --filter."
            )
        if threshold is not None and not 0 < threshold < 1:
            raise InputError(f"--threshold is a probability, above 0 and below 1, not {threshold}.")
        sieves.append(Judge(models["speaker"], batch_size, threshold or 0.5))
    elif threshold is not None:
        raise InputError("--threshold is the discriminator's probability. Leave it out, or change --filter.")
    if "follower" in models:
        if "sr" not in (task := models["follower"].data().files.rules).score_names:
            raise InputError(f"{task.title} has no score sr to say which walks succeed. Leave out --follower.")
        sieves.append(Follow(models["follower"], batch_size))
    return sieves


def _fitting_batch_size(accelerator: str) -> int:
    memory = torch.cuda.get_device_properties(0).total_memory if accelerator == "cuda" else 0
    return BATCH_SIZE * max(1, int(memory / BATCH_MEMORY))


def _bert_tokenizer() -> Any:
    try:
        return load_tokenizer(BERT)
    except InputError as error:
        raise InputError(f"{error}\nOnly DUET needs its token ids. Pass --no-encodings to go without.") from None


def _begin(journal: Journal, settings: dict[str, Any], items: Iterable[Item], size: int) -> Batches:
    """Cut the items into batches: as an earlier run did, if a model has worked on those."""
    if any(journal.folder.glob(f"{MODEL_MADE}*")):
        size = journal.source["batch"]
    elif (journal.folder / SETTINGS).exists():
        journal.discard()
    journal.begin(settings | {"batch": size})
    return Batches.write(journal, batched(items, size))


def _text_only(item: Item) -> Item:
    return replace(item, instructions=tuple(map(Instruction, item.references)))


def _without_duplicates(batches: Batches) -> Iterator[list[Item]]:
    """Keep a sentence once in each house, whatever its case and punctuation. The items come house after house."""
    house, said = None, set[str]()

    def is_new(item: Item, text: str) -> bool:
        nonlocal house, said
        if item.scan != house:
            house, said = item.scan, {""}
        words = " ".join(re.findall(r"\w+", text.lower()))
        new = words not in said
        said.add(words)
        return new

    for batch in batches:
        yield keep(batch, (is_new(item, text) for item in batch for text in item.references))


def _count(batches: Batches) -> int:
    return sum(len(item.instructions) for batch in batches for item in batch)
