"""GradientTape and its backward pass. Each op's rule is in the op table."""
