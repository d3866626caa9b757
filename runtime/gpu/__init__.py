"""Runs the ops of the table on a GPU, with the dtypes, shapes and errors of a CPU."""

from ringleader.runtime.gpu.evaluation import evaluate, evaluate_in_place, goes_through_host

__all__ = ["evaluate", "evaluate_in_place", "goes_through_host"]
