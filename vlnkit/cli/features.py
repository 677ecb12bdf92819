"""Make a memory-mapped feature store from pictures, captions, or an HDF5 or TSV file. Or export one as HDF5."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import get_args

from vlnkit.cli.options import add_overwrite_option, source_parser
from vlnkit.cli.pictures import JOB_OPTIONS, add_job_options, plan_job, refuse_unread
from vlnkit.errors import InputError
from vlnkit.files.features import hdf5
from vlnkit.files.features.objects import ObjectStore
from vlnkit.files.features.store import Store, is_store, stored_kind
from vlnkit.files.features.views import FeatureStore
from vlnkit.files.root import DataRoot
from vlnkit.jobs.journal import sole_job
from vlnkit.perception import caption_features, inputs
from vlnkit.perception.presets import BACKBONES, LABELLERS, BackboneChoice, LabellerChoice, Output
from vlnkit.perception.sentences import DEFAULT_ENCODER
from vlnkit.tasks import REVERIE
from vlnkit.utils.outputs import check_output


def main(arguments: list[str]) -> None:
    options = _parse(arguments)
    root, exported = DataRoot(options.root, REVERIE.name), options.out.suffix.lower() in hdf5.SUFFIXES
    folder = options.out.with_suffix("") if exported else options.out
    with sole_job(folder):
        if exported:
            check_output(options.out, options.overwrite)
        store = _from_pictures(options, root, folder) if options.backbone else _from_files(options, root, folder)
        if exported:
            store.export(options.out, options.overwrite)
    print(f"Wrote {options.out}: {store.kind} features of width {store.width} at {len(store.spans):,} viewpoints.")
    if "backbone" in store.source:
        output = store.source["output"].replace("logits", "pooled and logits")
        print(f"They are the {output} output of {store.source['backbone']}.")


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = source_parser("features", __doc__, "pictures (with --backbone), captions, a feature file or a store")
    parser.add_argument(
        "--out",
        type=lambda name: Path(name).expanduser(),
        required=True,
        help="the store, a folder; NAME.hdf5 also exports it in DUET's layout",
    )
    add_overwrite_option(parser)
    parser.add_argument("--objects", action="store_true", help="make object features, for REVERIE's boxes under --root")
    parser.add_argument("--encoder", default=DEFAULT_ENCODER, help="embeds captions (default: %(default)s)")
    group = parser.add_argument_group("pictures")
    group.add_argument(
        "--backbone",
        help="clip (512 projected features), clip-pooled (768), resnet-152 (2048), vit (DUET's 768 and 1000 logits), "
        "or any timm or transformers model or folder",
    )
    group.add_argument("--output", choices=get_args(Output), help="logits adds them to pooled, which is the default")
    group.add_argument("--detector", help="make object features for what it finds, as SOON needs: detr, or any other")
    group.add_argument("--half", action="store_true", help="compute in 16 bits where that is faster")
    add_job_options(group, batch_size=36)
    options = parser.parse_args(arguments)
    if options.backbone:
        refuse_unread(parser, options, "encoder", "captions")
    else:
        refuse_unread(parser, options, f"output detector half {JOB_OPTIONS}", "--backbone")
    return options


def _from_pictures(options: argparse.Namespace, root: DataRoot, out: Path) -> Store:
    job = plan_job(options, root)

    from vlnkit.perception.image_features import write_object_features, write_view_features

    choice = BACKBONES.get(options.backbone, BackboneChoice(options.backbone))
    choice = replace(choice, output=options.output or choice.output)
    settings = {"batch_size": options.batch_size, "half": options.half, "overwrite": options.overwrite}
    if options.detector:
        detector = LABELLERS.get(options.detector, LabellerChoice(options.detector))
        return write_object_features(job, choice, detector, out, **settings)
    if options.objects:
        return write_object_features(job, choice, root.boxes, out, **settings)
    return write_view_features(job, choice, out, **settings)


def _from_files(options: argparse.Namespace, root: DataRoot, out: Path) -> Store:
    source = inputs.locate(root, "the features", options.source)
    if inputs.is_captions(source):
        if options.objects:
            return caption_features.write_object_features(source, root.boxes, out, options.encoder, options.overwrite)
        return caption_features.write_view_features(source, out, options.encoder, options.overwrite)
    if options.encoder != DEFAULT_ENCODER:
        raise InputError(f"--encoder applies only with captions, and {source} holds features. Leave it out.")
    if not is_store(source):
        return (ObjectStore if options.objects else FeatureStore).convert(source, out, options.overwrite)
    if out == options.out:
        raise InputError(
            f"{source} is a store already. Give it to a DataModule as it is, or export it to a .hdf5 file."
        )
    return ObjectStore(source) if options.objects or stored_kind(source) == ObjectStore.kind else FeatureStore(source)
