from .figures import plot_episode as plot_episode
from .figures import plot_selection_matrix as plot_selection_matrix
from .figures import plot_trajectory as plot_trajectory
from .notebook import episodes_html as episodes_html
from .report import Report as Report
