"""The ops that need a KernelContext. Importing a module adds its ops to the table."""

from ringleader.core.ops.table import DEFINED_ON_FIRST_USE

DEFINED_ON_FIRST_USE["sharded"] = f"{__name__}.sharded"
