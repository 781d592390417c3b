"""Chats with a pretrained Llama-style model, in float32, bfloat16, int8 or int4.

    pip install '.[chat]'
    python examples/chat.py "Why is the sky blue?" --dtype int8

With no question it reads one line after another, and remembers the conversation.
"""

import argparse
import functools
import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import snapshot_download
from jax import Array
from jinja2.sandbox import ImmutableSandboxedEnvironment
from safetensors import safe_open
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import phijax as px

DEFAULT = "HuggingFaceTB/SmolLM2-135M-Instruct"
DTYPES = ("float32", "bfloat16", "int8", "int4")
GROUP = 32  # int4 weights that share a scale
CHUNK, GRAIN = 512, 16  # A prompt is read in chunks, each padded to a multiple of the grain.
BURST = 8  # tokens that one call decodes, since passing it all the arrays takes a while
# The matrices of a layer. Those that read the same input are joined.
MATRICES = {
    "qkv": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "out": ["self_attn.o_proj"],
    "up": ["mlp.gate_proj", "mlp.up_proj"],
    "down": ["mlp.down_proj"],
}
# Any ordinary text will do to show int4 how large each input is.
SAMPLE = """The river rose for three days before the town council met. "We can't wait any longer,"
said Maria, who had kept the ferry running since 1987. By evening, 240 people had moved uphill.

How do plants make their food? Their leaves absorb sunlight, and use its energy to turn water and
carbon dioxide into sugar. Oxygen is released as a result. This process is called photosynthesis.

To bake the bread, mix flour, salt and yeast, then let the dough rest overnight. If you have any
questions, please write to us, and we will be happy to help!

Prices fell by 3.5% last year, although economists had expected them to rise. The government
argued that its policy was working; critics pointed to weak demand in Europe and Asia.

def mean(values):
    return sum(values) / len(values)  # fails for an empty list
"""
# XLA would share even small elementwise ops among its threads, which takes longer than they do.
UNSPLIT = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
jit = functools.partial(jax.jit, static_argnames="epsilon")


class Linear(NamedTuple):
    """Floats of shape `[out, in]` as the file has them, or else packed integers and scales."""

    weight: Array
    scale: Array | None
    bias: Array | None
    smoothing: Array | None = None

    def __call__(self, x: Array) -> Array:
        x = x if self.smoothing is None else px.apply_per_channel_scale(x, self.smoothing)
        if self.scale is None:
            y = px.matmul(x.astype(self.weight.dtype), self.weight, transpose_y=True)
        else:  # Many processors multiply bfloat16 twice as fast as float32.
            dtype, group = ("int8", -1) if self.scale.ndim == 1 else ("int4", GROUP)
            y = px.weight_only_linear(
                x.astype("bfloat16"), self.weight, None, self.scale, dtype, group_size=group
            )
        return y.astype(x.dtype) if self.bias is None else y.astype(x.dtype) + self.bias


def linear(weight: np.ndarray, bias: np.ndarray | None, dtype: str) -> Linear:
    bias = None if bias is None else jnp.asarray(bias, "float32")
    if dtype == "int8":
        return Linear(*jax.jit(in_int8)(weight), bias)
    return Linear(jnp.asarray(weight.astype(dtype.replace("int4", "bfloat16"))), None, bias)


def in_int8(weight: Array) -> tuple[Array, Array]:
    return px.weight_quantize(weight.T.astype("float32"))


def in_int4(layer: Linear, x: Array) -> Linear:
    """As in AWQ, weights that meet large inputs are made larger, and so are rounded more finely."""
    weight, power = layer.weight.T.astype("float32"), jnp.mean(x[0] ** 2, 0)
    power += 0.01 * jnp.median(power) + 1e-12
    shares = jnp.mean(weight**2 / (jnp.mean(weight**2, 0) + 1e-12), 1)
    gain = (power / (shares + 1e-3)) ** 0.25
    packed, scale = px.weight_quantize(
        weight * gain[:, None], "weight_only_int4", group_size=GROUP, importance=power / gain**2
    )
    return Linear(packed, scale.astype("bfloat16"), layer.bias, 1 / gain)


def normalized(x: Array, scale: Array, epsilon: float) -> Array:
    return px.rms_norm(x, scale, epsilon=epsilon)[0]


def layer(
    weights: dict[str, Any], cache: Array, x: Array, step: Array, rotary: Array, epsilon: float
) -> tuple[Array, Array]:
    """Takes `[1, tokens, width]`, so a prompt and a step are the same code."""
    attended, cache, _ = px.masked_multihead_attention(
        weights["qkv"](normalized(x, weights["input_layernorm"], epsilon)),
        cache,
        sequence_lengths=step[None],
        rotary_tensor=rotary,
        rotary_emb_dims=1,
        use_neox_rotary_style=True,
    )
    x += weights["out"](attended)
    gated = px.swiglu(weights["up"](normalized(x, weights["post_attention_layernorm"], epsilon)))
    return x + weights["down"](gated), cache


@jit
def quantize_layer(
    weights: dict[str, Any], cache: Array, x: Array, rotary: Array, epsilon: float
) -> tuple[Array, dict[str, Any]]:
    """Runs a layer on a sample, and makes each matrix int4 for the inputs that it meets."""
    quantized = dict(weights)

    def watch(name: str, x: Array) -> Array:
        quantized[name] = in_int4(weights[name], x)
        return weights[name](x)

    watched = weights | {name: functools.partial(watch, name) for name in MATRICES}
    return layer(watched, cache, x, jnp.int32(0), rotary, epsilon)[0], quantized


@jax.jit
def embed(weights: dict[str, Any], tokens: Array, step: Array) -> tuple[Array, Array]:
    """The tokens' vectors, and the cosines and sines of their positions."""
    angles = (step + jnp.arange(len(tokens)))[:, None] * jnp.tile(weights["rates"], 2)
    rotary = jnp.stack([jnp.cos(angles), jnp.sin(angles)])[:, None, :, None]
    return px.embedding(tokens[None], weights["embedding"]).astype("float32"), rotary


@jit
def predict(weights: dict[str, Any], x: Array, place: Array, epsilon: float) -> Array:
    """The logits of what follows the token at this place, or at each of several."""
    return weights["head"](normalized(x[:, place], weights["norm"], epsilon))[0]


# A prompt's layers share one program, so that a new length has little to compile.
prompt_layer = jit(layer, donate_argnames="cache", compiler_options=UNSPLIT)


def run_layers(
    weights: dict[str, Any],
    caches: list[Array],
    tokens: Array,
    step: Array,
    epsilon: float,
    layer: Callable[..., Any] = prompt_layer,
) -> tuple[Array, list[Array]]:
    x, rotary = embed(weights["ends"], tokens, step)
    caches = list(caches)
    for i, own in enumerate(weights["layers"]):
        x, caches[i] = layer(own, caches[i], x, step, rotary, epsilon)
    return x, caches


@jax.jit
def choose(logits: Array, step: Array, sampling: tuple[float, Array] | None) -> Array:
    """The likeliest token, or one that is drawn with this temperature and key."""
    if sampling:
        temperature, key = sampling
        logits += temperature * jax.random.gumbel(jax.random.fold_in(key, step), logits.shape)
    return px.argmax(logits).astype("int32")


@functools.partial(jit, donate_argnames="caches", compiler_options=UNSPLIT)
def decode(
    weights: dict[str, Any],
    caches: list[Array],
    token: Array,
    step: Array,
    sampling: tuple[float, Array] | None,
    epsilon: float,
) -> tuple[Array, list[Array]]:
    """The tokens that follow this one."""

    def advance(state: tuple[Array, list[Array]], step: Array) -> tuple[Any, Array]:
        x, caches = run_layers(weights, state[1], state[0][None], step, epsilon, jit(layer))
        token = choose(predict(weights["ends"], x, 0, epsilon), step + 1, sampling)
        return (token, caches), token

    (_, caches), tokens = jax.lax.scan(advance, (token, caches), step + jnp.arange(BURST))
    return tokens, caches


def rotary_rates(config: dict[str, Any], depth: int) -> np.ndarray:
    rope = {**config, **(config.get("rope_parameters") or config.get("rope_scaling") or {})}
    rates = rope.get("rope_theta", 1e4) ** -(np.arange(0, depth, 2) / depth)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "llama3":  # The slow rotations are slowed further.
        turns = rates * rope["original_max_position_embeddings"] / (2 * np.pi)
        bounds = rope["low_freq_factor"], rope["high_freq_factor"]
        return rates * np.interp(turns, bounds, [1 / rope["factor"], 1])
    if kind != "default":
        raise ValueError(f"its rotary embedding is {kind!r}, and only 'llama3' is known")
    return rates


def read_weights(folder: Path, config: dict[str, Any], depth: int, dtype: str) -> dict[str, Any]:
    files = [safe_open(path, "numpy") for path in sorted(folder.glob("*.safetensors"))]
    holders = {name: file for file in files for name in file.keys()}  # noqa: SIM118

    def read(*names: str) -> np.ndarray:
        if missing := [name for name in names if name not in holders]:
            raise ValueError(f"no .safetensors file has {missing[0]}")
        return np.concatenate([holders[name].get_tensor(name) for name in names])

    def read_layer(prefix: str) -> dict[str, Any]:
        norms = "input_layernorm", "post_attention_layernorm"
        own: dict[str, Any] = {x: jnp.float32(read(f"{prefix}.{x}.weight")) for x in norms}
        for name, parts in MATRICES.items():
            biases = [f"{prefix}.{part}.bias" for part in parts]
            weight = read(*(f"{prefix}.{part}.weight" for part in parts))
            own[name] = linear(weight, read(*biases) if biases[0] in holders else None, dtype)
        return own

    embedding = read("model.embed_tokens.weight")
    head = embedding if config.get("tie_word_embeddings") else read("lm_head.weight")
    ends = {
        "embedding": jnp.asarray(embedding),
        "rates": jnp.float32(rotary_rates(config, depth)),
        "norm": jnp.float32(read("model.norm.weight")),
        "head": linear(head, None, "int8" if dtype == "int4" else dtype),  # It bears no less.
    }
    layers = [read_layer(f"model.layers.{i}") for i in range(config["num_hidden_layers"])]
    return {"ends": ends, "layers": layers}


def read_tokenizer(folder: Path) -> Tokenizer:
    return Tokenizer.from_str((folder / "tokenizer.json").read_text("utf-8"))


class Llama:
    """The weights, and the cache of the tokens that it has read."""

    def __init__(self, folder: Path, dtype: str, capacity: int) -> None:
        config = json.loads((folder / "config.json").read_text("utf-8"))
        if (kind := config.get("model_type")) not in ("llama", "mistral", "qwen2"):
            raise ValueError(f"its type is {kind!r}, and not llama, mistral or qwen2")
        heads = config["num_attention_heads"]
        depth = config.get("head_dim") or config["hidden_size"] // heads
        self.weights = read_weights(folder, config, depth, dtype)
        self.epsilon, self.tokens = config["rms_norm_eps"], []
        # Within its window, a model that has one attends as any other.
        window = config.get("use_sliding_window", True) and config.get("sliding_window")
        self.capacity = min(capacity, window or capacity)
        shape = 2, 1, config.get("num_key_value_heads") or heads, self.capacity + GRAIN, depth
        held = "float32" if dtype == "float32" else "float16"
        self.caches = [jnp.zeros(shape, held) for _ in self.weights["layers"]]
        if dtype == "int4":
            sample = np.int32(read_tokenizer(folder).encode(SAMPLE).ids)
            x, rotary = embed(self.weights["ends"], sample, 0)
            layers, cache = self.weights["layers"], jnp.zeros((*shape[:3], len(sample), depth))
            for i, own in enumerate(layers):
                x, layers[i] = quantize_layer(own, cache, x, rotary, self.epsilon)

    def read(self, tokens: Sequence[int]) -> Array:
        """Adds tokens to the cache, and gives the logits of the next."""
        if len(self.tokens) + len(tokens) > self.capacity:
            raise ValueError(f"the conversation is longer than the context of {self.capacity}")
        for first in range(0, len(tokens), CHUNK):
            chunk, step = np.int32(tokens[first : first + CHUNK]), np.int32(len(self.tokens))
            self.tokens += chunk.tolist()
            padded = np.pad(chunk, (0, -len(chunk) % GRAIN))  # Later tokens overwrite the padding.
            x, self.caches = run_layers(self.weights, self.caches, padded, step, self.epsilon)
        return predict(self.weights["ends"], x, len(chunk) - 1, self.epsilon)

    def generate(self, prompt: list[int], temperature: float = 0, seed: int = 0) -> Iterator[int]:
        """Tokens until the cache is full. Of the prompt, it reads only what the cache lacks."""
        pairs = zip(self.tokens, prompt[:-1], strict=False)
        shared = next((i for i, (a, b) in enumerate(pairs) if a != b), len(prompt) - 1)
        del self.tokens[shared:]
        sampling = (temperature, jax.random.key(seed)) if temperature else None
        new = [int(choose(self.read(prompt[len(self.tokens) :]), len(prompt), sampling))]
        yield new[0]
        while (room := self.capacity - len(self.tokens)) > 0:
            last, step = np.int32(new[-1]), np.int32(len(self.tokens))
            tokens, self.caches = decode(
                self.weights, self.caches, last, step, sampling, self.epsilon
            )
            new = tokens.tolist()[:room]
            self.tokens += [int(last), *new[:-1]]
            yield from new


class Chat:
    """A conversation in the model's own template."""

    def __init__(self, folder: Path) -> None:
        def settings(name: str) -> dict[str, Any]:
            return json.loads(path.read_text("utf-8")) if (path := folder / name).exists() else {}

        config, file = settings("tokenizer_config.json"), folder / "chat_template.jinja"
        template = file.read_text("utf-8") if file.exists() else config.get("chat_template")
        if not isinstance(template, str):
            raise ValueError("it has no chat template: take a model that was tuned to chat")
        names = {key: config.get(key) or "" for key in ("bos_token", "eos_token")}
        names = {key: x if isinstance(x, str) else x["content"] for key, x in names.items()}
        jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self.template = jinja.from_string(
            template, names | {"strftime_now": datetime.now().strftime}
        )
        self.tokenizer = read_tokenizer(folder)
        ends = np.ravel(settings("generation_config.json").get("eos_token_id", [])).tolist()
        self.ends = {*ends, self.tokenizer.token_to_id(names["eos_token"])}
        self.messages: list[dict[str, str]] = []

    def prompt(self, question: str) -> list[int]:
        self.messages.append({"role": "user", "content": question})
        text = self.template.render(messages=self.messages, add_generation_prompt=True)
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def answer(self, tokens: Iterator[int], most: int) -> Iterator[str]:
        """A piece of text for each token. It is empty where a character needs the next too."""
        stream = DecodeStream(skip_special_tokens=True)
        self.messages.append(message := {"role": "assistant", "content": ""})
        for _, token in zip(range(most), tokens, strict=False):
            if token in self.ends:
                return
            message["content"] += (piece := stream.step(self.tokenizer, token) or "")
            yield piece


def locate(model: str) -> Path:
    """A folder as it is, or that of a model on Hugging Face, which is downloaded once."""
    if Path(model).is_dir():
        return Path(model)
    wanted = ["*.json", "*.jinja", "model*.safetensors"]
    try:
        return Path(snapshot_download(model, allow_patterns=wanted, ignore_patterns="*/*"))
    except (OSError, ValueError) as error:
        raise OSError(f"it is no folder, and Hugging Face did not give it. {error}") from error


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("question", nargs="?")
    parser.add_argument("--model", default=DEFAULT, help="a name on Hugging Face, or a folder")
    parser.add_argument("--dtype", choices=DTYPES, default="int8", help="of the weights")
    parser.add_argument("--length", type=int, default=256, help="the most tokens of an answer")
    parser.add_argument("--context", type=int, default=4096, help="and of the conversation")
    parser.add_argument("--temperature", type=float, default=0, help="0 takes the likeliest token")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if min(options.length, options.context) < 1 or min(options.temperature, options.seed) < 0:
        parser.error("--length and --context must be positive, and no number negative")
    try:
        folder = locate(options.model)
        chat, model = Chat(folder), Llama(folder, options.dtype, options.context)
        if options.question is None and sys.stdin.isatty():
            print("Ask a question. Ctrl-D ends the chat.", file=sys.stderr)
        lines = sys.stdin if options.question is None else [options.question]
        for question in filter(None, map(str.strip, lines)):
            tokens = model.generate(chat.prompt(question), options.temperature, options.seed)
            times = []
            for piece in chat.answer(tokens, options.length):
                print(piece, end="", flush=True)
                times.append(time.perf_counter())
            print(flush=True)
            if len(bursts := times[1::BURST]) > 1:
                speed = BURST / np.median(np.diff(bursts))
                print(f"[{speed:.0f} tokens a second]", file=sys.stderr)
    except KeyboardInterrupt:
        parser.exit(130, "\n")
    except (OSError, ValueError) as error:
        parser.exit(1, f"{options.model}: {error}\n")


if __name__ == "__main__":
    main()
