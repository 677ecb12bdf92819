"""What each dataset's publishers serve, and where it belongs under a data root."""

from collections.abc import Sequence
from typing import NamedTuple

from vlnkit.files.root import BENCHMARK_SPLITS, BOX_FILES, HOUSE_FOLDERS, DataRoot
from vlnkit.world.episode import Task

TERMS = "http://dovahkiin.stanford.edu/matterport/public/MP_TOS.pdf"
SCAN = "?" * 11  # as a pattern, Matterport's names for houses


class Source(NamedTuple):
    """One address. ``name`` is the file's name on a mirror; a .zip is unpacked."""

    name: str
    url: str


class Part(NamedTuple):
    """A file, or the like files of one folder.

    Attributes:
        place: Where it belongs under the root. For several files, the name is a pattern.
        source: What to fetch for it.
        sha256: Of the file, or of what ``sha256sum`` prints for the files in the order of their names. So it does
            not depend on how an archive was packed, which GitHub may change.
        inside: Its folder in the archive.
        files: How many files it has.
        elsewhere: Other places, such as DUET's, at which it counts as present.
    """

    place: str
    source: Source
    sha256: str | None = None
    inside: str = ""
    files: int = 1
    elsewhere: Sequence[str] = ()


def _github(repository: str, commit: str) -> Source:
    name = f"{repository.partition('/')[2]}-{commit}.zip"  # as a browser saves it
    return Source(name, f"https://github.com/{repository}/archive/{commit}.zip")


def _dropbox(key: str, name: str) -> Source:
    return Source(name, f"https://www.dropbox.com/s/{key}/{name}?dl=1")


def _drive(key: str, name: str) -> Source:
    return Source(name, f"https://drive.usercontent.google.com/download?id={key}&export=download&confirm=t")


def _splits(
    task: Task, sources: Sequence[Source], hashes: Sequence[str | None], inside: str = "", version: int = 1
) -> list[Part]:
    places = map(DataRoot(".", task, version).split_places, BENCHMARK_SPLITS[task])
    return [
        Part(place, source, sha256, inside, elsewhere=others)
        for (place, *others), source, sha256 in zip(places, sources, hashes, strict=True)
    ]


SIMULATOR = _github("peteanderson80/Matterport3DSimulator", "589d091b111333f9e9f9d6cfd021b2eb68435925")
REVERIE = _github("YuankaiQi/REVERIE", "0fe0955705c4c998729c33f59b1a4e965ab86e27")
LANGNAV = _github("pbw-Berwin/LangNav", "f2536e620a05cfba33083b16bc6140eed7213731")  # later commits lack the captions
RESNET = _dropbox("o57kxh2mn5rkx4o", "ResNet-152-imagenet.zip")
R2R = [
    _dropbox("hh5qec8o5urcztn", "R2R_train.json"),
    _dropbox("8ye4gqce7v8yzdm", "R2R_val_seen.json"),
    _dropbox("p6hlckr70a07wka", "R2R_val_unseen.json"),
    _dropbox("w4pnbwqamwzdwd1", "R2R_test.json"),
]
SOON = [
    _drive("1tuS3PFHOECwA5U-ofFyv6WZnTXoZjaBr", "train.json"),
    _drive("1r6-rkaj02fdVPmFdpTlVrUX9k6WECRNb", "val_unseen_instrs.json"),
    _drive("15Xd9DlQjWVMY-BY-jFInKF2h6syxq79e", "val_unseen_house.json"),
    _drive("1zjpcTsNhsEB1frrLvncQxUusfspZqrFA", "test.json"),
]

R2R_HASHES = [
    "30af70d96ea217778ba0d1b3085a774a13f36266fef39a13dbe8b03516fbf988",
    "755633db9d5e64d5ca71d329c5046bb722781a09f0d1d501d7e8d094c83652ec",
    "1cc730adc1c098998ac9191462849fc725e0c5336984a35bfbac7d5f044e682c",
    "f7e28b527ab7fd209010439b327269c18d315888c68ecc81486ef20d58046f10",
]
REVERIE_HASHES = [
    "97751da795bbe3a70c2e7c91dfd42faf6e17cfcf0dcb2699e6265a021f412342",
    "3a9e6ee1d202446fbbc2eeb59f04fc7acfb8f34ae50060cdc6b68ea30674c62a",
    "4df35a0847e242df6db1794b1e0d8676fee0f2f2432a599311a643388550e63c",
    "55a6d7c50b975b7750e519154fd60654e191c6d109d4b505e1f477e215183c4c",
]
REVERIE_V2_HASHES = [
    "67ce4fd05a0eaf6fd3bb7dad32d671330e7a91fa8dedfc5ca8f002a7304aceb4",
    "6776ce0c5e8c2c928742c05c693a353e30e15fab293e441991c65f700a876b61",
    "c150d0ffec4484a45c710ad240ae6b62ffa05626c2bb46a9d69ac93fa6124de5",
    "8b8482ed3252abe194f9e0007bd9486a9b0a5aa55f09a93a546f119afc096afa",
]

HOUSES = Part(
    f"{HOUSE_FOLDERS[0]}/{SCAN}_connectivity.json",
    SIMULATOR,
    "b513ec92fcf6c5f3d2c5ce3bd7c75020b0a99fa91dbfddf6b96892f13b837b16",
    inside="connectivity",
    files=90,
    elsewhere=HOUSE_FOLDERS[1:],
)
BOXES = Part(
    f"{BOX_FILES[0]}/{SCAN}_*.json",
    REVERIE,
    "68582a52f252b55890b25ec3adad616a386c07a3cb9d857bc6ff5e25adc3cc22",
    inside="tasks/REVERIE/data/BBox",
    files=10_567,
    elsewhere=BOX_FILES[1:],
)
CAPTIONS = Part(
    f"captions/{SCAN}.json",
    LANGNAV,
    "0ee173478bdd843ea2861a161d09be6ae4986122dc6d08ca3290f1c874ceb58f",
    inside="img_features/r2r_blip_DETR_vis2text",
    files=90,
)

DATASETS = {
    "r2r": [HOUSES, *_splits("r2r", R2R, R2R_HASHES)],
    "reverie": [HOUSES, BOXES, *_splits("reverie", [REVERIE] * 4, REVERIE_HASHES, "tasks/REVERIE/data")],
    "reverie-v2": [HOUSES, BOXES, *_splits("reverie", [REVERIE] * 4, REVERIE_V2_HASHES, "tasks/REVERIE/data_v2", 2)],
    "soon": [HOUSES, *_splits("soon", SOON, [None] * 4)],
    "houses": [HOUSES],
    "captions": [CAPTIONS],
    "resnet152": [Part("ResNet-152-imagenet.tsv", RESNET, elsewhere=["R2R/features/ResNet-152-imagenet.tsv"])],
}
BY_HAND = {
    "duet": (
        "DUET's features and extra instructions are a shared folder, which takes a browser: "
        "https://www.dropbox.com/sh/u3lhng7t2gq36td/AABAIdFnJxhhCg2ItpAhMtUBa?dl=0\n"
        "Put its R2R, REVERIE and SOON folders in {root}, so that there is a {root}/R2R/features."
    ),
    "images": (
        "Matterport3D's images need a signed form: https://niessner.github.io/Matterport/\n"
        "Fetch the matterport_skybox_images with the script that they send, and unpack them as "
        "{root}/v1/scans/<scan>/matterport_skybox_images. Then see `vlnkit features --help`."
    ),
}
