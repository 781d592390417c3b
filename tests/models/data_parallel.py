"""One of two processes that train a pickled model, each on its half of every batch."""

import json
import pickle
import sys
from pathlib import Path

import jax


def train(model, batches):
    """The loss of each step, and then the running means."""

    def loss(params, buffers, batch):
        out, buffers = model.apply_train(params, buffers, *batch)
        return out["loss"], buffers

    @jax.jit
    def step(params, buffers, batch):
        (value, buffers), grads = jax.value_and_grad(loss, has_aux=True)(params, buffers, batch)
        return jax.tree.map(lambda x, g: x - 0.5 * g, params, grads), buffers, value

    (params, buffers), losses = jax.device_get((model.params, model.buffers)), []
    for batch in batches:
        params, buffers, value = step(params, buffers, batch)
        losses.append(float(value))
    return [*losses, *model.state_dict(params | buffers)["body.1._mean"].tolist()]


def main(job, address, rank):
    jax.config.update("jax_platforms", "cpu")
    jax.distributed.initialize(
        address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    model, batches = pickle.loads(Path(job).read_bytes())
    mesh = jax.make_mesh((jax.device_count(),), ("batch",), (jax.sharding.AxisType.Auto,))
    rows = jax.NamedSharding(mesh, jax.P("batch"))

    def spread(x):
        return jax.make_array_from_process_local_data(rows, x.reshape(2, -1, *x.shape[1:])[rank])

    print(json.dumps(train(model, jax.tree.map(spread, batches))))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
