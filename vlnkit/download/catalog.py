"""What ``vlnkit download`` can fetch: each task's own files, and what the tasks share."""

from vlnkit.files.root import HOUSE_FOLDERS, DataRoot
from vlnkit.tasks import get_task, task_names
from vlnkit.tasks.sources import SCAN, Part, dropbox, github

TERMS = "https://kaldir.vc.cit.tum.de/matterport/MP_TOS.pdf"
SIMULATOR = github("peteanderson80/Matterport3DSimulator", "589d091b111333f9e9f9d6cfd021b2eb68435925")
LANGNAV = github("pbw-Berwin/LangNav", "f2536e620a05cfba33083b16bc6140eed7213731")  # later commits lack the captions
RESNET = dropbox("o57kxh2mn5rkx4o", "ResNet-152-imagenet.zip")

HOUSES = Part(
    f"{HOUSE_FOLDERS[0]}/{SCAN}_connectivity.json",
    SIMULATOR,
    "b513ec92fcf6c5f3d2c5ce3bd7c75020b0a99fa91dbfddf6b96892f13b837b16",
    inside="connectivity",
    files=90,
    elsewhere=HOUSE_FOLDERS[1:],
)
CAPTIONS = Part(
    f"captions/{SCAN}.json",
    LANGNAV,
    "0ee173478bdd843ea2861a161d09be6ae4986122dc6d08ca3290f1c874ceb58f",
    inside="img_features/r2r_blip_DETR_vis2text",
    files=90,
)

SHARED = {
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
    "navgpt-captions": (
        "NavGPT's captions are a shared folder, which https://github.com/GengzeZhou/NavGPT links.\n"
        "Put the files of its R2R/observations_list in {root}/navgpt_captions."
    ),
    "images": (
        "Matterport3D's images need a signed form: https://niessner.github.io/Matterport/\n"
        "Fetch the matterport_skybox_images with the script that they send, and unpack them as "
        "{root}/v1/scans/<scan>/matterport_skybox_images. Then see `vlnkit features --help`."
    ),
}


def datasets() -> dict[str, list[Part]]:
    """Give the parts of everything that can be fetched, by name. Each task comes with the houses."""
    roots = (DataRoot(".", name, version) for name in task_names() for version in get_task(name).versions)
    own = {root.name: root.rules.downloads(root.version) for root in roots}
    return {name: [HOUSES, *parts] for name, parts in own.items() if parts} | SHARED
