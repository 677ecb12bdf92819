"""The benchmarks. One registered class holds all that a task is, and each item names its task."""

from vlnkit.tasks.base import Task
from vlnkit.tasks.cvdn import CVDN
from vlnkit.tasks.measures import SplLength, Walk
from vlnkit.tasks.r2r import R2R
from vlnkit.tasks.r4r import R4R
from vlnkit.tasks.records import ItemRecord
from vlnkit.tasks.registry import get_task, register, task_names
from vlnkit.tasks.reverie import REVERIE
from vlnkit.tasks.rxr import RxR
from vlnkit.tasks.soon import SOON

__all__ = [
    "CVDN",
    "DEFAULT_TASK",
    "R2R",
    "R4R",
    "REVERIE",
    "SOON",
    "ItemRecord",
    "RxR",
    "SplLength",
    "Task",
    "Walk",
    "get_task",
    "register",
    "task_names",
]
DEFAULT_TASK = R2R.name

for _task in (R2R, REVERIE, SOON, R4R, RxR, CVDN):
    register(_task)
