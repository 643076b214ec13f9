"""python -m benchmarks.loaded_qcnn [N]: the paper's QCNN with exact and approximate loading.

The model trains without noise on MNIST. Each column scores the same first N test images.
"""

import sys

import numpy as np

import qloom

BACKEND, SHOTS, BUDGET = "fake_fez", 1024, 150


def main(n_images=300):
    for n_classes in (2, 4):
        mnist = qloom.data.load("mnist", classes=n_classes)
        model = qloom.ConvolutionalClassifier(recipe="paper", random_state=0)
        model.fit(mnist.X_train, mnist.y_train)
        X, y = mnist.X_test[:n_images], mnist.y_test[:n_images]
        fidelity = qloom.hardware.compute_loading_fidelities(model, X, BUDGET).mean()
        print(f"{n_classes} classes, mean loading fidelity {fidelity:.3f}")
        for budget in (None, BUDGET):
            costs = (
                qloom.hardware.device_cost(
                    model.circuit_, model.weights_, b, max_loading_gates=budget
                )
                for b in (None, BACKEND)
            )
            gates = "{:,} gates, {:,} routed".format(*(cost["two_qubit_gates"] for cost in costs))
            ideal, noisy = (
                model.outcome_probabilities(X, noise=noise, max_loading_gates=budget)
                for noise in (None, BACKEND)
            )
            rng = np.random.default_rng(0)
            columns = {
                "ideal": ideal,
                f"ideal, {SHOTS} shots": qloom.engine.sample(ideal, SHOTS, rng),
                f"{BACKEND}, {SHOTS} shots": qloom.engine.sample(noisy, SHOTS, rng),
            }
            print(f"  max_loading_gates={budget}: {gates}")
            for name, outcomes in columns.items():
                labels = model.classes_[model.class_probabilities(outcomes).argmax(axis=1)]
                print(f"    {name}: {np.mean(labels == y):.1%}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
