from .output import Record as Record
from .paths import sample_paths as sample_paths
from .run import augment as augment
