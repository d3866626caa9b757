"""What every layer shares: errors, dtypes, device names, tensor encoding and the op table."""
