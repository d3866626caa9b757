"""The ops that need a KernelContext. Importing a module adds its ops to the table."""
