from .features import FeatureStore as FeatureStore
from .object_features import ObjectStore as ObjectStore
from .object_lists import ObjectLists as ObjectLists
from .root import DataRoot as DataRoot
