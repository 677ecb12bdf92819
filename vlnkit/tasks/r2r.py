"""Room-to-Room (Anderson et al., 2018)."""

from vlnkit.tasks.base import Task
from vlnkit.tasks.sources import Part, dropbox

SOURCES = [
    dropbox("hh5qec8o5urcztn", "R2R_train.json"),
    dropbox("8ye4gqce7v8yzdm", "R2R_val_seen.json"),
    dropbox("p6hlckr70a07wka", "R2R_val_unseen.json"),
    dropbox("w4pnbwqamwzdwd1", "R2R_test.json"),
]
HASHES = [
    "30af70d96ea217778ba0d1b3085a774a13f36266fef39a13dbe8b03516fbf988",
    "755633db9d5e64d5ca71d329c5046bb722781a09f0d1d501d7e8d094c83652ec",
    "1cc730adc1c098998ac9191462849fc725e0c5336984a35bfbac7d5f044e682c",
    "f7e28b527ab7fd209010439b327269c18d315888c68ecc81486ef20d58046f10",
]


class R2R(Task):
    """Follow step-by-step directions along a shortest path."""

    name = "r2r"
    files = (*Task.files, "{title}_enc/{title}_{split}_enc.json")

    def downloads(self, version: int = 1) -> list[Part]:
        return self.split_downloads(zip(SOURCES, HASHES, strict=True))
