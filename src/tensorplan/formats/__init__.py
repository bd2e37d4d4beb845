"""Model files: reading them, writing them, and binding their ops to families."""

from tensorplan.formats.loading import check_name, dialect_named, load

__all__ = ["check_name", "dialect_named", "load"]
