from .maps import draw_map as draw_map
from .report import Card as Card
from .report import write_report as write_report
