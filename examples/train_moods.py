"""Makes the model in `moods/`: Paddle trains it to tell the mood of an upright face.

It needs `pip install paddlepaddle`, and no phijax. Beside the model it puts a face of each mood.
"""

import argparse
from pathlib import Path

import numpy as np
import paddle
from paddle import nn

if __package__:
    from examples.faces import MOODS, SIDE, draw_faces, random_faces
else:
    from faces import MOODS, SIDE, draw_faces, random_faces

BATCH, TILT = 32, 15


def block(inputs: int, outputs: int, stride: int) -> nn.Layer:
    convolution = nn.Conv2D(inputs, outputs, 3, stride, padding=1, bias_attr=False)
    return nn.Sequential(convolution, nn.BatchNorm2D(outputs), nn.ReLU())


class Moods(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        blocks = block(1, 16, 2), block(16, 32, 2), block(32, 32, 2), block(32, 32, 1)
        self.features = nn.Sequential(*blocks, nn.AdaptiveAvgPool2D(1), nn.Flatten())
        self.head = nn.Linear(32, len(MOODS))

    def forward(self, faces: paddle.Tensor) -> paddle.Tensor:
        return self.head(self.features(faces))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "moods")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be 1 or more")

    paddle.seed(0)
    rng, network = np.random.default_rng(0), Moods()
    rate = paddle.optimizer.lr.CosineAnnealingDecay(5e-3, options.steps)
    optimizer = paddle.optimizer.Adam(rate, parameters=network.parameters())
    for _ in range(options.steps):
        faces, moods = map(paddle.to_tensor, random_faces(rng, BATCH, TILT))
        nn.functional.cross_entropy(network(faces), moods).backward()
        optimizer.step()
        optimizer.clear_grad()
        rate.step()

    network.eval()
    faces, moods = random_faces(rng, 500, TILT)
    guesses = network(paddle.to_tensor(faces)).argmax(1).numpy()
    print(f"Right on {np.mean(guesses == moods):.1%} of {len(moods)} new faces")
    spec = paddle.static.InputSpec([None, 1, SIDE, SIDE], "float32", "faces")
    paddle.jit.save(network, str(options.out / "inference"), [spec])
    np.save(options.out / "faces.npy", draw_faces(rng, np.arange(len(MOODS)), 0))


if __name__ == "__main__":
    main()
