from .batch import Batch as Batch
from .modules import R2RDataModule as R2RDataModule
from .modules import REVERIEDataModule as REVERIEDataModule
from .modules import SOONDataModule as SOONDataModule
from .modules import VLNDataModule as VLNDataModule
from .scenes import Scenes as Scenes
