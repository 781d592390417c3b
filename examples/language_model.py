"""Trains a small transformer, written in phijax ops, on the characters of a text, and continues it.

Generation uses a cache of fixed size, so its step compiles once.
"""

import argparse
import codecs
import functools
import io
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import jax
import numpy as np
from jax import Array
from tqdm import trange

import phijax as px

Weights = dict[str, Any]
LAYERS, HEADS, DEPTH, CONTEXT, BATCH = 2, 4, 32, 128, 16
WIDTH, HIDDEN = HEADS * DEPTH, 320
SHORTEST = 20 * CONTEXT

# Rotary embeddings: neighbouring channels turn by an angle that grows with the position.
ANGLES = np.outer(np.arange(CONTEXT), 10000.0 ** -np.arange(0, 1, 2 / DEPTH)).repeat(2, 1)
COS, SIN = np.cos(ANGLES).astype("float32"), np.sin(ANGLES).astype("float32")

_MARKS = {  # UTF-32's little-endian mark starts with UTF-16's.
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}


def read_text(path: Path, encoding: str) -> str:
    """The same text, whatever its line ends. A byte order mark overrides `encoding`."""
    data = path.read_bytes()
    encoding = next((name for name, marks in _MARKS.items() if data.startswith(marks)), encoding)
    advice = f"is no text in {encoding}; name its encoding, as in --encoding cp1252"
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read().removeprefix("\ufeff")
    except UnicodeError:
        raise ValueError(advice) from None
    if "\0" in text:
        raise ValueError(advice)
    if len(text) < SHORTEST:
        raise ValueError(f"has {len(text)} characters, and at least {SHORTEST} are needed")
    return text


def initial(key: Array, vocabulary: int) -> Weights:
    keys = iter(jax.random.split(key, 4 * LAYERS + 2))

    def matrix(rows: int, columns: int, std: float = 0.5) -> Array:
        return px.gaussian([rows, columns], std=std / math.sqrt(rows), key=next(keys))

    layers = [
        {
            "norms": [px.ones([WIDTH]), px.ones([WIDTH])],
            "qkv": matrix(WIDTH, 3 * WIDTH),
            "mix": matrix(WIDTH, WIDTH),
            "up": matrix(WIDTH, 2 * HIDDEN),
            "down": matrix(HIDDEN, WIDTH),
        }
        for _ in range(LAYERS)
    ]
    embedding, head = matrix(vocabulary, WIDTH, math.sqrt(vocabulary)), matrix(WIDTH, vocabulary)
    return {"embedding": embedding, "layers": layers, "norm": px.ones([WIDTH]), "head": head}


def network(weights: Weights, tokens: Array, attention: Any) -> Array:
    """The logits of each next token. `attention` takes a layer's number, and its q, k and v."""
    x = px.embedding(tokens, weights["embedding"])
    for i, layer in enumerate(weights["layers"]):
        qkv = px.linear(px.rms_norm(x, layer["norms"][0]).y, layer["qkv"])
        x = px.add(x, px.linear(attention(i, qkv), layer["mix"]))
        hidden = px.swiglu(px.linear(px.rms_norm(x, layer["norms"][1]).y, layer["up"]))
        x = px.add(x, px.linear(hidden, layer["down"]))
    return px.linear(px.rms_norm(x, weights["norm"]).y, weights["head"])


def causal_attention(_: int, qkv: Array) -> Array:
    batch, length, _ = qkv.shape
    q, k, v = px.unbind(px.reshape(qkv, [batch, length, 3, HEADS, DEPTH]), 2)
    q, k, _ = px.fused_rotary_position_embedding(q, k, sin=SIN, cos=COS)
    return px.reshape(px.flash_attn(q, k, v, causal=True).out, [batch, length, WIDTH])


@jax.jit
def loss_of(weights: Weights, windows: Array) -> Array:
    logits = network(weights, windows[:, :-1], causal_attention)
    return px.mean(px.cross_entropy_with_softmax(logits, windows[:, 1:]).loss)


@functools.partial(jax.jit, donate_argnums=(0, 1, 2))
def update(weights: Weights, first: Weights, second: Weights, *given: Array) -> tuple[Any, ...]:
    """The weights and AdamW's two moments after one step, and the loss before it."""
    windows, rate, step = given
    loss, gradients = jax.value_and_grad(loss_of)(weights, windows)
    powers = px.elementwise_pow(0.9, step), px.elementwise_pow(0.99, step)

    def adamw(weight: Array, gradient: Array, *moments: Array) -> tuple[Array, ...]:
        return px.adamw(weight, gradient, rate, *moments, None, *powers, beta2=0.99)[:3]

    stepped = jax.tree.map(adamw, weights, gradients, first, second)
    return *jax.tree.transpose(jax.tree.structure(weights), None, stepped), loss


def train(tokens: np.ndarray, vocabulary: int, steps: int, seed: int) -> tuple[Weights, float]:
    """The weights, and their loss on the last tenth of the text, which they have not seen."""
    seen, unseen = (
        np.lib.stride_tricks.sliding_window_view(part, CONTEXT + 1)
        for part in np.split(tokens, [len(tokens) * 9 // 10])
    )
    weights, rng = initial(jax.random.key(seed), vocabulary), np.random.default_rng(seed)
    moments = [jax.tree.map(px.zeros_like, weights) for _ in range(2)]
    for step in (progress := trange(1, steps + 1, desc="training")):
        rate = 6e-3 * min(step / 20, 1.02 - step / steps)
        windows = seen[rng.integers(len(seen), size=BATCH)]
        weights, *moments, loss = update(weights, *moments, windows, rate, float(step))
        progress.set_postfix(loss=f"{loss:.3f}", refresh=False)
    chosen = np.linspace(0, len(unseen) - 1, 4 * BATCH, dtype=int)
    return weights, float(loss_of(weights, unseen[chosen]))


def empty_caches() -> list[Array]:
    return [px.zeros([2, 1, HEADS, CONTEXT, DEPTH]) for _ in range(LAYERS)]


@functools.partial(jax.jit, donate_argnums=1)
def decode(
    weights: Weights, caches: list[Array], token: Array, position: Array
) -> tuple[Array, list[Array]]:
    """The logits after one more token, and the caches with it. Any position is the same program."""
    rotation = px.gather(np.stack([COS, SIN]), position, 1)

    def cached_attention(i: int, qkv: Array) -> Array:
        out, caches[i], _ = px.masked_multihead_attention(
            qkv, caches[i], sequence_lengths=position, rotary_tensor=rotation, rotary_emb_dims=1
        )
        return out

    return network(weights, token, cached_attention), caches


@jax.jit
def draw(logits: Array, temperature: float, key: Array) -> tuple[Array, Array]:
    key, own = jax.random.split(key)
    return px.multinomial(px.softmax(px.divide(logits, temperature)), key=own), key


def generate(weights: Weights, prompt: list[int], temperature: float, seed: int) -> Iterator[int]:
    """Endless tokens. When the cache is full, it starts again from the later half of them."""
    caches, key = empty_caches(), jax.random.key(seed)
    tokens, position = prompt[-CONTEXT:], 0
    while True:
        logits, caches = decode(weights, caches, np.int32([tokens[position]]), np.int32([position]))
        position += 1
        if position == len(tokens):
            token, key = draw(logits, temperature, key)
            tokens.append(token.item())
            yield tokens[-1]
        if position == CONTEXT:
            tokens, position = tokens[-CONTEXT // 2 :], 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, help="by default Python's own help topics")
    parser.add_argument("--encoding", default="utf-8", help="of a file with no byte order mark")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--prompt", help="by default the start of the text")
    parser.add_argument("--length", type=int, default=500, help="the characters to generate")
    parser.add_argument("--temperature", type=float, default=0.7)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not (options.steps > 0 and options.length > 0 and options.temperature > 0):
        parser.error("--steps, --length and --temperature must be positive")
    if not 0 <= options.seed < 2**31:
        parser.error("--seed must be from 0 to 2147483647")
    try:
        default = "\n".join(topics.values())
        text = read_text(options.text, options.encoding) if options.text else default
    except (OSError, LookupError, ValueError) as error:
        parser.error(f"{options.text}: {getattr(error, 'strerror', error)}")
    alphabet = sorted(set(text))
    numbers = {character: i for i, character in enumerate(alphabet)}
    prompt = options.prompt or text[:16]
    if unknown := sorted(set(prompt) - set(alphabet)):
        parser.error(f"--prompt has characters that the text lacks: {''.join(unknown)!r}")

    tokens = np.fromiter(map(numbers.get, text), "int32", len(text))
    weights, loss = train(tokens, len(alphabet), options.steps, options.seed)
    print(f"{loss / math.log(2):.2f} bits a character on unseen text, of {len(alphabet)} kinds\n")

    sys.stdout.reconfigure(errors="replace")  # A console may lack some of the characters.
    start = time.perf_counter()
    print(prompt, end="")
    stream = generate(weights, [numbers[x] for x in prompt], options.temperature, options.seed)
    for _, token in zip(range(options.length), stream, strict=False):
        print(alphabet[token], end="", flush=True)
    print(f"\n\n{options.length} characters in {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
