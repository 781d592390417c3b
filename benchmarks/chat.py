"""Times examples/chat.py beside transformers and llama.cpp, and against the speed of memory.

Each figure is the best of some rounds. The peers need torch, transformers and gguf.
"""

import argparse
import json
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from pydoc_data.topics import topics

import jax
import jax.numpy as jnp
import numpy as np

import phijax as px
from benchmarks.harness import report
from benchmarks.harness.timing import keep_freed_memory
from examples import chat
from phijax.lowering.cpu.native import language as nl

LENGTHS, BURSTS = (100, 2000), 3
GGUF_TYPES = {"float32": "F32", "bfloat16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}
Speeds = dict[int, tuple[float, float]]
"""For each length, of reading a prompt and of decoding after it."""


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(job())
    return time.perf_counter() - start


@nl.kernel
def _read(task: nl.Task, x: nl.Buffer, y: nl.Buffer, *, streams: int, ahead: nl.Int) -> None:
    size, total = x.size // task.total // streams, nl.Var(0.0)
    for i in nl.loop(0, size, nl.CACHE_LINE):
        places = [x + ((task.number * streams + j) * size + i) for j in range(streams)]
        for place in places:
            place.prefetch(ahead)
        total.value += sum(place[0] for place in places)
    y.store_first(task.number, total.value.sum())


def bandwidth() -> float:
    """The bytes a second of the fastest of some loops that only read 512 MB."""
    x, tasks = jnp.ones(2**27), nl.threads()
    out = jax.ShapeDtypeStruct([tasks], x.dtype)
    loops = [
        jax.jit(lambda x, s=streams, a=ahead: _read(x, out=out, tasks=tasks, streams=s, ahead=a))
        for streams in (1, 2, 4)
        for ahead in (0, 512)
    ]
    return x.nbytes / min(seconds(lambda f=f: f(x)) for f in loops for _ in range(4))


def speeds_of(generate: Callable[[int], Iterator[object]], rounds: int) -> Speeds:
    """`generate` gives the tokens after a prompt of some length. The first call is not counted."""

    def speeds(length: int) -> tuple[float, float]:
        tokens = generate(length)
        reading = seconds(lambda: next(tokens))
        bursts = [seconds(lambda: [next(tokens) for _ in range(chat.BURST)]) for _ in range(BURSTS)]
        return length / reading, chat.BURST / np.median(bursts)

    speeds(LENGTHS[0])
    return {length: np.max([speeds(length) for _ in range(rounds)], 0) for length in LENGTHS}


def ours(model: chat.Llama, tokens: list[int], rounds: int) -> Speeds:
    def generate(length: int) -> Iterator[int]:
        model.tokens = []
        return model.generate(tokens[:length])

    return speeds_of(generate, rounds)


def bytes_of_a_step(model: chat.Llama, length: int) -> int:
    weights = jax.tree.leaves((model.weights["layers"], model.weights["ends"]["head"]))
    cached = sum(x.nbytes // x.shape[3] for x in model.caches)
    return sum(x.nbytes for x in weights) + length * cached


def of_transformers(folder: Path, dtype: str, tokens: list[int], rounds: int) -> Speeds:
    """Its int8 is PyTorch's dynamic quantization, which rounds the activations too."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype.replace("int8", "float32"))
    if dtype == "int8":
        with warnings.catch_warnings(action="ignore"):
            model = torch.ao.quantization.quantize_dynamic(model, {torch.nn.Linear}, inplace=True)

    @torch.inference_mode()
    def generate(length: int) -> Iterator[object]:
        new, cache = torch.tensor([tokens[:length]]), None
        while True:
            out = model(new, past_key_values=cache, logits_to_keep=1)
            new, cache = out.logits.argmax(2), out.past_key_values
            yield new

    return speeds_of(generate, rounds)


def write_gguf(folder: Path, path: Path) -> None:
    """For timing only: it has no tokenizer, and its rotary channels are not reordered."""
    import gguf
    from safetensors.numpy import load_file

    config = json.loads((folder / "config.json").read_text())
    writer, layers = gguf.GGUFWriter(path, "llama"), config["num_hidden_layers"]
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for file in folder.glob("*.safetensors"):
        for name, x in load_file(file).items():
            writer.add_tensor(names.get_name(name, [".weight"]), x.astype("float32"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def of_llama_cpp(programs: Path, folder: Path, dtype: str, rounds: int) -> Speeds:
    """With and without its flash attention, whichever is faster."""

    def run(name: str, *arguments: object) -> bytes:
        command = [programs / name, *map(str, arguments)]
        return subprocess.run(command, check=True, capture_output=True).stdout

    def best(repeats: int, *test: object) -> float:
        options = "-t", nl.threads(), "-fa", "0,1", "-r", repeats, "-o", "json", "--no-warmup"
        results = json.loads(run("llama-bench", "-m", model, *options, *test))
        return max(max(result["samples_ts"]) for result in results)

    with tempfile.TemporaryDirectory() as scratch:
        write_gguf(folder, source := Path(scratch, "source.gguf"))
        run("llama-quantize", source, model := Path(scratch, "model.gguf"), GGUF_TYPES[dtype])
        return {
            length: (
                best(rounds + 1 if length < 1000 else 1, "-p", length, "-n", 0),
                best(rounds, "-p", 0, "-n", BURSTS * chat.BURST, "-d", length),
            )
            for length in LENGTHS
        }


def perplexity(model: chat.Llama, tokens: list[int]) -> float:
    """In windows of 512 tokens, each of which starts with an empty cache."""
    losses = []
    for own in np.int32(tokens[: len(tokens) // 512 * 512]).reshape(-1, 512):
        x, model.caches = chat.run_layers(
            model.weights, model.caches, own, np.int32(0), model.epsilon
        )
        logits = chat.predict(model.weights["ends"], x, np.arange(511), model.epsilon)
        losses.append(-np.asarray(px.log_softmax(logits))[np.arange(511), own[1:]])
    return float(np.exp(np.mean(losses)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=chat.DEFAULT)
    parser.add_argument("--dtypes", nargs="+", choices=chat.DTYPES, default=chat.DTYPES)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--transformers", action="store_true", help="time it too")
    parser.add_argument("--llama-cpp", type=Path, help="time it too: the folder of llama-bench")
    parser.add_argument("--perplexity", action="store_true", help="measure that, and no speed")
    parser.add_argument("--text", type=Path, help="in place of Python's help topics")
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    keep_freed_memory()
    folder = chat.locate(options.model)
    text = options.text.read_text() if options.text else " ".join("".join(topics.values()).split())
    tokens = chat.Chat(folder).tokenizer.encode(text).ids[:4096]
    if options.perplexity:
        for dtype in options.dtypes:
            print(f"{dtype}: {perplexity(chat.Llama(folder, dtype, 512), tokens):.2f}")
        return
    limits, rows = [], []
    for dtype in options.dtypes:
        model = chat.Llama(folder, dtype, 4096)
        speeds = {"phijax": ours(model, tokens, options.rounds)}
        limits.append(bandwidth())  # On a shared host it varies.
        if options.transformers and dtype != "int4":
            speeds["transformers"] = of_transformers(folder, dtype, tokens, options.rounds)
        if options.llama_cpp:
            speeds["llama.cpp"] = of_llama_cpp(options.llama_cpp, folder, dtype, options.rounds)
        for name, own in speeds.items():
            cells = [f"{own[length][kind]:.0f}" for kind in (0, 1) for length in LENGTHS]
            rates = [f"{own[n][1] * bytes_of_a_step(model, n) / 1e9:.0f}" for n in LENGTHS]
            rows.append([f"{dtype}, {name}", *cells, *(x * (name == "phijax") for x in rates)])
    kinds = "prompt of", "step at", "GB/s at"
    print(report.table(["Tokens a second", *(f"{x} {n}" for x in kinds for n in LENGTHS)], rows))
    print(f"\nA loop that only reads gets {min(limits) / 1e9:.0f} to {max(limits) / 1e9:.0f} GB/s.")


if __name__ == "__main__":
    main()
