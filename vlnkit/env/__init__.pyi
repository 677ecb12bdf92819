from .rewards import Referee as Referee
from .rewards import Rewards as Rewards
