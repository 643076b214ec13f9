import qloom


def prepare(workload, device="cpu"):
    program = qloom.compile(workload.simulation_circuit, device=device)
    return lambda X, y, w: program.loss_and_grad(X, y, w, workload.n_classes)
