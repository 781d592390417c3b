"""Trains a small convolutional network, written in phijax ops, on scikit-learn's digits.

Each batch is spread over all devices. To use those of several processes, start the script in each
with the same --coordinator and --processes, and its own --process.
"""

import argparse
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import phijax as px

Arrays = dict[str, Array]
BATCH, WIDTH = 64, 32


def initial(key: Array) -> tuple[Arrays, Arrays]:
    """The weights that are trained, and the running statistics of the batch norm."""
    shapes = {
        "stem": (WIDTH, 1, 3, 3),
        "depthwise": (WIDTH, 1, 3, 3),
        "pointwise": (2 * WIDTH, WIDTH, 1, 1),
        "head": (10, 2 * WIDTH * 4),
    }
    weights = {
        name: px.gaussian(
            shape, std=(2 / np.prod(shape[1:])) ** 0.5, key=jax.random.fold_in(key, i)
        )
        for i, (name, shape) in enumerate(shapes.items())
    }
    weights |= {"scale": px.ones([WIDTH]), "shift": px.zeros([WIDTH]), "bias": px.zeros([10])}
    return weights, {"mean": px.zeros([WIDTH]), "variance": px.ones([WIDTH])}


def network(
    weights: Arrays, running: Arrays, images: Array, key: Array | None = None
) -> tuple[Array, Arrays]:
    """The logits and the new statistics. With a key it trains, and without one it tests."""
    x = px.conv2d(images, weights["stem"], paddings=1)
    normed = px.batch_norm(
        x, **running, scale=weights["scale"], bias=weights["shift"], is_test=key is None
    )
    x = px.pool2d(px.relu(normed.out), 2)
    x = px.conv2d(px.depthwise_conv2d(x, weights["depthwise"], paddings=1), weights["pointwise"])
    x = px.flatten(px.pool2d(px.gelu(x), 2, pooling_type="avg"), 1)
    x = px.dropout(x, p=0.2, is_test=key is None, key=key)
    logits = px.linear_v2(x, weights["head"], weights["bias"], transpose_weight=True)
    return logits, {"mean": normed.mean_out, "variance": normed.variance_out}


def train(epochs: int) -> dict[str, list[float]]:
    """The mean loss and the test accuracy after each epoch."""
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype("float32")
    images, test_images, labels, test_labels = train_test_split(
        images, digits.target, test_size=0.25, random_state=0
    )
    steps = len(images) // BATCH
    optimizer = optax.adamw(optax.cosine_decay_schedule(1e-2, epochs * steps))
    mesh = jax.make_mesh((jax.device_count(),), ("batch",), (jax.sharding.AxisType.Auto,))

    def spread(batch: np.ndarray) -> Array:
        sharding = jax.NamedSharding(mesh, jax.P("batch"))
        return jax.make_array_from_callback(batch.shape, sharding, batch.__getitem__)

    @jax.jit
    def step(
        weights: Arrays,
        running: Arrays,
        state: optax.OptState,
        images: Array,
        labels: Array,
        turn: int,
    ) -> tuple[Arrays, Arrays, optax.OptState, Array]:
        def loss_of(weights: Arrays) -> tuple[Array, Arrays]:
            logits, new = network(
                weights, running, images, jax.random.fold_in(jax.random.key(1), turn)
            )
            return px.mean(px.cross_entropy_with_softmax(logits, labels).loss), new

        (loss, running), gradients = jax.value_and_grad(loss_of, has_aux=True)(weights)
        updates, state = optimizer.update(gradients, state, weights)
        return optax.apply_updates(weights, updates), running, state, loss

    @jax.jit
    def accuracy(weights: Arrays, running: Arrays) -> Array:
        logits, _ = network(weights, running, jnp.asarray(test_images))
        return px.accuracy(*px.topk(logits), test_labels).accuracy

    weights, running = jax.device_get(jax.jit(initial)(jax.random.key(0)))
    state, shuffler = jax.device_get(optimizer.init(weights)), np.random.default_rng(0)
    history: dict[str, list[float]] = {"loss": [], "accuracy": []}
    for epoch in (progress := trange(epochs, desc="epochs", disable=jax.process_index() > 0)):
        losses = []
        for i, rows in enumerate(
            shuffler.permutation(len(images))[: steps * BATCH].reshape(steps, -1)
        ):
            weights, running, state, loss = step(
                weights,
                running,
                state,
                spread(images[rows]),
                spread(labels[rows]),
                epoch * steps + i,
            )
            losses.append(float(loss))
        history["loss"].append(float(np.mean(losses)))
        history["accuracy"].append(float(accuracy(weights, running)))
        progress.set_postfix({name: values[-1] for name, values in history.items()})
    return history


def plot(history: dict[str, list[float]], path: Path) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    for axes, title, values in zip(
        figure.subplots(1, 2), ("training loss", "test accuracy"), history.values(), strict=True
    ):
        axes.plot(range(1, len(values) + 1), values, marker=".")
        axes.set(title=title, xlabel="epoch")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--out", type=Path, default=Path("digits.png"), help="the plot")
    parser.add_argument("--coordinator", help="HOST:PORT of process 0")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--process", type=int, default=0)
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be 1 or more")
    if options.coordinator:
        # Left to itself, the coordinator would listen on every interface.
        jax.distributed.initialize(
            options.coordinator,
            options.processes,
            options.process,
            cluster_detection_method="deactivate",
            coordinator_bind_address=options.coordinator,
        )
    if BATCH % jax.device_count():
        parser.error(f"a batch of {BATCH} does not divide among {jax.device_count()} devices")

    history = train(options.epochs)
    if jax.process_index() == 0:
        plot(history, options.out)
        print(f"Losses by epoch: {json.dumps([round(loss, 6) for loss in history['loss']])}")
        print(f"Test accuracy {history['accuracy'][-1]:.2%} on {jax.device_count()} device(s)")
        print(f"Wrote {options.out}")


if __name__ == "__main__":
    main()
