from .cards import Card as Card
from .cards import write_report as write_report
from .figures import plot_episode as plot_episode
from .figures import plot_selection_matrix as plot_selection_matrix
from .figures import plot_trajectory as plot_trajectory
from .maps import draw_map as draw_map
from .notebook import episodes_html as episodes_html
from .report import Report as Report
