"""The paper's two layers written by hand in PyTorch: two small matrix products, no ancillas."""

import torch

from qloom.circuits import circuit_10

_CHANNELS = 4


def prepare(workload, form):
    sources = torch.tensor(workload.circuit.amplitudes)
    positions = sources.argsort()[-workload.circuit.n_inputs :]
    ring = {op.qubits for op in circuit_10().operations if op.gate == "cz"}
    signs = torch.tensor([(-1.0) ** sum(i >> a & i >> b & 1 for a, b in ring) for i in range(16)])

    def kernels(w):
        halves = w.view(2, 5, 4) / 2
        cos, sin = halves.cos(), halves.sin()
        rotations = torch.stack([cos, -sin, sin, cos], -1).view(2, 5, 2, 2, 2, 2)
        pairs = torch.einsum(
            "...ab,...cd->...acbd", rotations[..., 1, :, :], rotations[..., 0, :, :]
        )
        pairs = pairs.reshape(2, 5, 2, 4, 4)
        layers = torch.einsum("...ab,...cd->...acbd", pairs[:, :, 1], pairs[:, :, 0])
        first, *rest = layers.reshape(2, 5, 16, 16).unbind(1)
        for layer in rest:
            first = layer * signs @ first
        return first

    def loss(w, X, y):
        first, second = kernels(w)
        padded = X.new_zeros(len(X), len(sources)).index_copy(1, positions, X)
        features = second @ (padded.view(-1, 16, 16) @ first[:_CHANNELS].T)
        energies = features.square().view(len(X), 4, 16, _CHANNELS).sum((1, 3))
        return -(energies.gather(1, y[:, None])[:, 0] / X.square().sum(1)).log().mean()

    run = torch.compile(loss) if form == "compiled" else loss

    def step(X, y, w):
        weights = torch.tensor(w, dtype=torch.float32, requires_grad=True)
        value = run(weights, torch.from_numpy(X).float(), torch.from_numpy(y))
        value.backward()
        return value.item(), weights.grad.numpy()

    return step
