"""Schemas: functions that sample an example's audio, cut and context. Only the labeler writes targets.

Every module of this package is imported here, so a new schema is one file with one `register_schema` decorator.
"""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
