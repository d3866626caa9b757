"""What tests share: ports, processes, groups and waiting."""
