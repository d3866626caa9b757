"""Training that ends with the same state whichever ranks die or join.

A step is a function from one state to the next, and the state is alike on every rank. So a healthy
step needs no vote and no coordinator. When the group breaks, or a rank wants to join or leave,
the ranks regroup and adopt the most advanced state among them: a step that any of them finished
counts, and one that none finished is done again.

`loop` drives that, over a `Trainer` that owns the state: `arrays` has the one for NumPy, and
`ringleader.torch` the one for a model and its optimizer.
"""
