from .gan import InstructionGAN as InstructionGAN
from .prompts import Prompt as Prompt
