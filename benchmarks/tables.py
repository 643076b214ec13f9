"""python -m benchmarks.tables [--seeds 0,1,2] [NAME ...]: accuracy on hard synthetic tables.

Each table is scored on 2,000 or more fresh samples, beside three classical models.
"""

import argparse
import time
import warnings
from functools import partial

import numpy as np
from sklearn.datasets import make_blobs
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from qloom import TensorNetworkClassifier

N_TEST = 2_000
# Boosting grows a tree for each class in each round.
MAX_BOOSTED_CLASSES = 64


def generate_blobs(n_classes, rng, n, std=1.0):
    seed = rng.integers(2**31)
    X, y = make_blobs(n, 10, centers=n_classes, cluster_std=std, shuffle=False, random_state=seed)
    # Deal the classes out in turn, so that the first samples include every class.
    order = np.argsort(np.arange(n) - np.searchsorted(y, y), kind="stable")
    return X[order], y[order]


def generate_linear(rng, n):
    X = rng.normal(size=(n, 4))
    return X, X[:, 0] + X[:, 1] > 0


def generate_one_outlier(rng, n):
    X, y = generate_linear(rng, n)
    X[0, 0] = 99_999
    return X, y


def generate_scattered_outliers(rng, n):
    X, y = generate_linear(rng, n)
    return np.where(rng.random(X.shape) < 0.02, 1_000 * X, X), y


def generate_sentinel(fraction, rng, n):
    X, y = generate_linear(rng, n)
    X[rng.random(n) < fraction, 0] = -999
    return X, y


def generate_log_normal(sigma, rng, n):
    X, y = generate_linear(rng, n)
    return np.exp(sigma * X), y


def generate_skewed_sum(rng, n):
    X = rng.lognormal(sigma=1.5, size=(n, 6))
    return X, X[:, 0] + X[:, 1] > X[:, 2] + X[:, 3]


def generate_rules(rng, n):
    X = rng.normal(size=(n, 50))
    return X, ((X[:, 0] > 0) & (X[:, 1] < 0.5)) | (X[:, 2] > 1)


def generate_three_class_rules(rng, n):
    X = rng.random((n, 30))
    return X, np.where(X[:, 0] > 0.6, 2, (X[:, 1] > 0.3) & (X[:, 2] < 0.7))


def generate_xor(rng, n):
    X = rng.normal(size=(n, 20))
    return X, X[:, 0] * X[:, 1] > 0


def generate_wide(n_informative, shift, rng, n):
    X, y = rng.standard_normal((n, 5_000), np.float32), np.arange(n) % 2
    X[:, :n_informative] += shift * y[:, None]
    return X, y


# The generator, and the number of training samples.
TABLES = {
    "one outlier": (generate_one_outlier, 500),
    "2% outliers": (generate_scattered_outliers, 500),
    "3% sentinels": (partial(generate_sentinel, 0.03), 500),
    "30% sentinels": (partial(generate_sentinel, 0.3), 500),
    "log-normal": (partial(generate_log_normal, 3), 500),
    "skewed sum": (generate_skewed_sum, 500),
    "rules": (generate_rules, 500),
    "rules, 3 classes": (generate_three_class_rules, 2_000),
    "xor": (generate_xor, 800),
    "wide, dense": (partial(generate_wide, 200, 0.8), 60),
    "wide, sparse": (partial(generate_wide, 5, 2.0), 100),
    "50 overlapping": (partial(generate_blobs, 50, std=3.0), 800),
    "130 classes": (partial(generate_blobs, 130), 1_600),
    "200 classes": (partial(generate_blobs, 200), 1_600),
    "1,024 classes": (partial(generate_blobs, 1_024), 6_144),
}


def split_table(name, seed):
    generate, n_train = TABLES[name]
    X, y = generate(np.random.default_rng(seed), n_train + N_TEST)
    return (X[:n_train], y[:n_train]), (X[n_train:], y[n_train:])


def build_references(n_classes):
    references = {
        "logistic": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
        "svm": make_pipeline(StandardScaler(), SVC(C=10)),
    }
    if n_classes <= MAX_BOOSTED_CLASSES:
        references["trees"] = HistGradientBoostingClassifier(random_state=0)
    return references


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=TABLES, metavar="NAME")
    parser.add_argument("--seeds", default="0,1,2")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "The number of unique classes")
    print("tables: percent correct, and the processor seconds of qloom's fit")
    for name in arguments.names or TABLES:
        results = {}
        for seed in map(int, arguments.seeds.split(",")):
            train, test = split_table(name, seed)
            start = time.process_time()
            model = TensorNetworkClassifier(random_state=seed).fit(*train)
            results.setdefault("seconds", []).append(time.process_time() - start)
            results.setdefault("qloom", []).append(100 * model.score(*test))
            for key, reference in build_references(len(model.classes_)).items():
                results.setdefault(key, []).append(100 * reference.fit(*train).score(*test))
        cells = "".join(f"{key:>10} {np.mean(values):5.1f}" for key, values in results.items())
        print(f"  {name:18}{cells}", flush=True)


if __name__ == "__main__":
    main()
