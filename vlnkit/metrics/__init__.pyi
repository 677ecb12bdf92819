from .instructions import score_instructions as score_instructions
from .modules import InstructionScores as InstructionScores
from .modules import NavigationScores as NavigationScores
from .navigation import score_trajectories as score_trajectories
from .navigation import score_trajectory as score_trajectory
from .tokenizer import tokenize as tokenize
