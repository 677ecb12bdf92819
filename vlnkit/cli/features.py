"""Make a memory-mapped feature store from captions, or from an HDF5 or TSV file."""

from pathlib import Path

from vlnkit.cli.options import source_parser
from vlnkit.errors import InputError
from vlnkit.files.features import FeatureStore
from vlnkit.files.object_features import ObjectStore
from vlnkit.files.root import DataRoot
from vlnkit.files.store import Store, is_store
from vlnkit.perception import inputs
from vlnkit.perception.caption_features import write_object_features, write_view_features
from vlnkit.perception.sentences import DEFAULT_ENCODER


def main(arguments: list[str]) -> None:
    parser = source_parser("features", __doc__, "a captions folder, or an HDF5 or TSV file")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the store: a new folder")
    parser.add_argument(
        "--objects", action="store_true", help="make object features; from captions, for REVERIE's boxes under --root"
    )
    parser.add_argument("--encoder", default=DEFAULT_ENCODER, help="embeds the captions (default: %(default)s)")
    options = parser.parse_args(arguments)

    root = DataRoot(options.root, "reverie")
    source = inputs.locate(root, "the features", options.source)
    store: Store
    if is_store(source):
        raise InputError(f"{source} is a store already. Give it to a DataModule as it is.")
    if not inputs.is_captions(source):
        store = (ObjectStore if options.objects else FeatureStore).convert(source, options.out)
    elif options.objects:
        store = write_object_features(source, root.boxes, options.out, options.encoder)
    else:
        store = write_view_features(source, options.out, options.encoder)
    print(f"Wrote {options.out}: {store.kind} features of width {store.width} at {len(store.spans):,} viewpoints.")
