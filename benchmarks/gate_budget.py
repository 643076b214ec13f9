"""python -m benchmarks.gate_budget [SECTION ...]: accuracy against two-qubit gates.

Every model trains with its default settings and without gate noise. The sections are
`reuploading`, `controls`, `devices`, and `models`, which also draws docs/images/gate-budget.svg.
"""

import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import qloom
from qloom import hardware
from qloom.metrics.confidence import compute_paired_difference
from qloom.models import make_classifier
from qloom.studies.controls.ablations import fit_ablation

BACKEND, SHOTS, SEEDS = "fake_fez", 1024, range(3)
N_AER_IMAGES = 1000
FIGURE_PATH = Path(__file__).parents[1] / "docs/images/gate-budget.svg"
REUPLOADING_CASES = [
    ("mnist", {}),
    ("fashion-mnist", {}),
    ("mnist", {"features_per_angle": 1}),
    ("mnist", {"features_per_angle": 16}),
    ("mnist", {"max_two_qubit_gates": 50}),
]
# The label, the model, its options, the training images per class, and the noisy test images.
MODELS = [
    *(
        (f"reuploading, {n}", "reuploading", {"max_two_qubit_gates": n}, None, 10_000)
        for n in (12, 50, 150)
    ),
    *((name, name, {}, 300, 1000) for name in ("ring-tree", "ttn", "mera", "cong")),
    *((name, name, {}, None, 30) for name in ("qcnn", "pixel-tree")),
]

load_dataset = cache(qloom.data.load)


@cache
def fit_model(data, name, seed, ablation=None, per_class=None, **options):
    dataset, start = load_dataset(data, per_class=per_class), time.perf_counter()
    model = make_classifier(name, random_state=seed, **options)
    model = fit_ablation(model, ablation, dataset.X_train, dataset.y_train)
    return model, time.perf_counter() - start


def mark_correct(model, data="mnist", backend=None, n_images=None):
    dataset = load_dataset(data)
    measurement = {"noise": backend, "shots": SHOTS, "seed": 0} if backend else {}
    return model.predict(dataset.X_test[:n_images], **measurement) == dataset.y_test[:n_images]


def count_gates(model, backend=BACKEND):
    reuse = model.circuit_.n_qubits > hardware.find_device(backend).backend.num_qubits
    cost = hardware.device_cost(model.circuit_, model.weights_, backend, reuse_qubits=reuse)
    return cost["two_qubit_gates"]


def report_reuploading():
    for data, options in REUPLOADING_CASES:
        models, seconds = zip(
            *(fit_model(data, "reuploading", s, **options) for s in SEEDS), strict=True
        )
        exact, noisy = ([mark_correct(m, data, b).mean() for m in models] for b in (None, BACKEND))
        print(
            f"{data} {options}: {count_gates(models[0])} gates, {len(models[0].weights_)} weights, "
            f"exact {np.mean(exact):.2%}, noisy {np.mean(noisy):.2%} {np.round(noisy, 4)}, "
            f"fit {max(seconds):.0f} s",
            flush=True,
        )


def report_controls():
    def mark_seeds(ablation):
        arguments = [ablation] if ablation else []
        models = [fit_model("mnist", "reuploading", seed, *arguments)[0] for seed in SEEDS]
        return np.array([mark_correct(model) for model in models], float)

    full = mark_seeds(None)
    for ablation in ("separable", "matched", "linear"):
        control = mark_seeds(ablation)
        difference = "{:.2%} [{:.2%}, {:.2%}]".format(*compute_paired_difference(full - control))
        print(f"{ablation}: {control.mean():.2%}; the circuit leads by {difference}", flush=True)


def report_devices():
    (model, _), dataset = fit_model("mnist", "reuploading", 0), load_dataset("mnist")
    for backend in (BACKEND, "fake_torino", "fake_sherbrooke"):
        accuracy = mark_correct(model, backend=backend).mean()
        print(f"{backend}: {count_gates(model, backend)} gates, {accuracy:.2%}", flush=True)
    device, X = hardware.find_device(BACKEND), dataset.X_test[:N_AER_IMAGES]
    scores = hardware.predict_proba(model, X, device, SHOTS)
    aer = np.mean(scores.argmax(axis=1) == dataset.y_test[:N_AER_IMAGES])
    engine = mark_correct(model, backend=BACKEND, n_images=N_AER_IMAGES).mean()
    print(f"{N_AER_IMAGES} images on {BACKEND}: Aer {aer:.1%}, the engine {engine:.1%}", flush=True)


def measure_model(label, name, options, per_class, n_images):
    model, _ = fit_model("mnist", name, 0, per_class=per_class, **options)
    exact, noisy = mark_correct(model), mark_correct(model, "mnist", BACKEND, n_images)
    row = (label, count_gates(model), exact.mean(), noisy.mean())
    sizes = f"of {n_images}, {model.n_classical_parameters_:,} classical parameters"
    print("{}: {:,} gates, exact {:.2%}, noisy {:.2%}".format(*row), sizes, flush=True)
    return row


def report_models():
    draw_figure([measure_model(*model) for model in MODELS])


def draw_figure(rows):
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes, (labels, gates, exact, noisy) = figure.subplots(), zip(*rows, strict=True)
    exact, noisy = 100 * np.array([exact, noisy])
    axes.vlines(gates, noisy, exact, color="0.8", zorder=1)
    axes.scatter(gates, exact, 60, "white", edgecolors="C0", label="Exact")
    axes.scatter(gates, noisy, 16, "C3", label=f"{BACKEND} noise, {SHOTS:,} shots")
    for label, x, y in zip(labels, gates, exact, strict=True):
        style = {"textcoords": "offset points", "rotation": 90, "va": "top", "fontsize": 8}
        axes.annotate(label, (x, y), (3, -6), **style)
    axes.set(xscale="log", ylim=(0, 101), ylabel="MNIST test accuracy (%)")
    axes.set_xlabel(f"Two-qubit gates after transpiling for {BACKEND}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower left", frameon=False)
    figure.savefig(FIGURE_PATH, metadata={"Date": None})


SECTIONS = {
    "reuploading": report_reuploading,
    "controls": report_controls,
    "devices": report_devices,
    "models": report_models,
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
