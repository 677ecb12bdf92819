from .agent import WPCLAgent as WPCLAgent
from .agent import WPCLPretrainer as WPCLPretrainer
from .data import R2RDataModule as R2RDataModule
from .data import REVERIEDataModule as REVERIEDataModule
from .data import SOONDataModule as SOONDataModule
from .errors import InputError as InputError
from .speaker import InstructionGAN as InstructionGAN
