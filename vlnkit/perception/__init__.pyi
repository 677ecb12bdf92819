from .images import ImageFolder as ImageFolder
from .images import skybox_views as skybox_views
from .parsing import parse_answer as parse_answer
