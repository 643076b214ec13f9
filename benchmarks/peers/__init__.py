"""Each module's `prepare(workload, *form)` returns `step(X, y, w) -> (loss, gradient)`."""
