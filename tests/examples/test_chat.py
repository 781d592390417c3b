"""The chat example computes what transformers does, from a folder or by a model's name."""

import io
import itertools
import json
import sys

import numpy as np
import pytest

pytest.importorskip("tokenizers")

from examples import chat

pytestmark = [pytest.mark.usefixtures("x32"), pytest.mark.slow]

QUESTION = "Why is the sky blue?"
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 100.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}


@pytest.fixture(scope="module")
def transformers():
    pytest.importorskip("torch")
    return pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def pretrained():
    try:
        return chat.locate(chat.DEFAULT)
    except OSError as error:
        pytest.skip(f"{chat.DEFAULT} cannot be had: {error}")


def test_greedy_tokens_are_those_of_transformers(transformers, pretrained):
    messages = [{"role": "user", "content": QUESTION}]
    tokenizer = transformers.AutoTokenizer.from_pretrained(pretrained)
    given = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(pretrained, dtype="float32")
    expected = theirs.generate(**given, do_sample=False, max_new_tokens=20)[0].tolist()
    conversation = chat.Chat(pretrained)
    prompt = conversation.prompt(QUESTION)
    tokens = list(itertools.islice(chat.Llama(pretrained, "float32", 128).generate(prompt), 20))
    assert prompt + tokens == expected
    assert "".join(conversation.answer(iter(tokens), 20)) == tokenizer.decode(tokens)


def save_small(transformers, folder, kind, **options):
    """A model with random weights, in several files, whose widths fill no tile."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    sizes = {"hidden_size": 48, "intermediate_size": 70, "num_hidden_layers": 2, "vocab_size": 256}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(kind, **sizes, **heads, **options)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).requires_grad_(False)
    for x in model.parameters():
        x += 0.1 * torch.randn_like(x)
    model.save_pretrained(folder, max_shard_size="100KB")
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({x: i for i, x in enumerate(letters)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(
        "{% for x in messages %}{{ x.content }}{% endfor %}"
    )
    return lambda tokens: model(torch.tensor([tokens])).logits[0].numpy()


@pytest.mark.parametrize(
    ("kind", "options", "errors"),
    [
        ("llama", {"rope_parameters": LLAMA3}, {"float32": 1e-5}),
        ("qwen2", {}, {"float32": 1e-5, "bfloat16": 0.02, "int8": 0.02, "int4": 0.25}),
    ],
)
def test_each_dtype_is_near_the_logits(transformers, tmp_path, monkeypatch, kind, options, errors):
    monkeypatch.setattr(chat, "CHUNK", 16)
    tokens = np.random.default_rng(0).integers(256, size=37).tolist()
    expected = save_small(transformers, tmp_path, kind, **options)(tokens)[-1]
    for dtype, share in errors.items():
        error = chat.Llama(tmp_path, dtype, 40).read(tokens) - expected
        assert np.linalg.norm(error) < share * np.linalg.norm(expected), dtype


def test_a_later_prompt_reuses_the_cache_until_it_is_full(transformers, tmp_path):
    logits = save_small(transformers, tmp_path, "qwen2")
    model = chat.Llama(tmp_path, "float32", 40)
    first = [5, 6, 7, *itertools.islice(model.generate([5, 6, 7]), 11)]
    for prompt in ([*first, 9, 9], first[:6], [8]):
        tokens = prompt + list(model.generate(prompt))
        assert len(tokens) == 41
        assert tokens[len(prompt) :] == logits(tokens).argmax(1)[len(prompt) - 1 : -1].tolist()
    drawn = [list(model.generate([8], 1.0, seed)) for seed in (0, 0, 1)]
    assert drawn[0] == drawn[1] != drawn[2]


def test_the_command_answers_lines_and_names_what_is_wrong(
    transformers, tmp_path, monkeypatch, capsys
):
    def run(*arguments):
        options = "--model", str(tmp_path), "--dtype", "float32", "--context", "40", "--length", "5"
        monkeypatch.setattr(sys, "argv", ["chat.py", *options, *arguments])
        chat.main()

    def refusal(*arguments):
        with pytest.raises(SystemExit):
            run(*arguments)
        return capsys.readouterr().err

    assert "no chat template" in refusal("Hi")
    save_small(transformers, tmp_path, "qwen2")
    monkeypatch.setattr(sys, "stdin", io.StringIO("Hi\n\nWhy?\n"))
    run()
    assert capsys.readouterr().out.count("\n") >= 2
    assert "longer than the context of 40" in refusal("Hi" * 30)
    assert "must be positive" in refusal("Hi", "--length", "0")
    min(tmp_path.glob("*.safetensors")).unlink()
    assert "no .safetensors file has" in refusal("Hi")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
    assert "its type is 'gpt2'" in refusal("Hi")
