from .features.lists import ObjectLists as ObjectLists
from .features.objects import ObjectStore as ObjectStore
from .features.views import FeatureStore as FeatureStore
from .root import DataRoot as DataRoot
