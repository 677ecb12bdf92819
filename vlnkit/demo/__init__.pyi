from .dataset import write_dataset as write_dataset
from .language_model import write_tiny_llama as write_tiny_llama
from .run import run_demo as run_demo
from .training import follower_settings as follower_settings
