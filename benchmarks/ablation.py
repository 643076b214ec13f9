"""python -m benchmarks.ablation [DATA]: what each part of the ring-tree's best recipe adds.

Models train on the first images of each class, and are scored on the last 10,000 training images.
"""

import sys
from unittest.mock import patch

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from qloom import TensorNetworkClassifier, TripletAutoencoder, data
from qloom.models.encoders.autoencoder import TripletLoss

PER_CLASS, SEEDS = 50, range(3)


def build_variants(seed):
    """Each is a model, and changes to its encoder's own loss."""

    def ring_tree(**options):
        return TensorNetworkClassifier(random_state=seed, **options)

    flatten = FunctionTransformer(lambda images: images.reshape(len(images), -1))
    two_stage = TripletAutoencoder(random_state=seed), ring_tree(encoder="none")
    return {
        "full recipe": (ring_tree(), {}),
        "no triplet loss": (ring_tree(), {"triplet_weight": 0}),
        "no reconstruction loss": (ring_tree(), {"reconstruction_weight": 0}),
        "encoder finished first": (make_pipeline(*two_stage), {}),
        "no augmentation": (ring_tree(augment=False), {}),
        "dense encoder, as for a table": (make_pipeline(flatten, ring_tree()), {}),
    }


def main(name="mnist"):
    subset, full_set, scores = data.load(name, per_class=PER_CLASS).train, data.load(name).train, {}
    for seed in SEEDS:
        for variant, (model, changes) in build_variants(seed).items():

            def build_loss(*weights, changes=changes, **named):
                return TripletLoss(*weights, **named)._replace(**changes)

            with patch("qloom.models.estimators.ring_tree.TripletLoss", build_loss):
                model.fit(subset.X, subset.y)
            score = model.score(full_set.X[-10_000:], full_set.y[-10_000:])
            scores.setdefault(variant, []).append(100 * score)
    print(f"\n{name}, 10 x {PER_CLASS}: accuracy in percent, and its standard deviation over seeds")
    for variant, values in scores.items():
        print(f"  {variant:32}{np.mean(values):7.2f}{np.std(values, ddof=1):6.2f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
