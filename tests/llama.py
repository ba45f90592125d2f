"""A real chat server: llama.cpp's, on loopback, with SmolLM2-135M-Instruct. `make integration` installs it."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

from tests.processes import free_port, started, until

SERVER = Path(sys.prefix) / "llama" / "bin" / "llama-server"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_gguf(folder: Path, file: Path) -> None:
    """Convert a Llama model to 8 bits, as most people serve one. conda-forge's llama.cpp has no converter."""
    import gguf
    from safetensors.torch import load_file

    config, tokeniser, chat = (
        json.loads((folder / f"{name}.json").read_text()) for name in ("config", "tokenizer", "tokenizer_config")
    )
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    vocabulary = tokeniser["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokeniser["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokeniser["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        values = tensor.float().numpy()
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring pairs, where transformers rotates the two halves of a head.
            values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        kind = gguf.GGMLQuantizationType.Q8_0 if values.ndim > 1 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(name, (".weight",)), gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def llama_server(file: Path, slots: int) -> Iterator[str]:
    """Yield the address of a server that computes in one thread, and batches so many requests."""
    port = free_port()
    options = f"--host 127.0.0.1 --port {port} --threads 1 --parallel {slots} --ctx-size {512 * slots} --offline"
    with started(SERVER, "--model", file, *options.split(), log=file.with_suffix(".log")) as process:
        url = f"http://127.0.0.1:{port}"
        until(lambda: _is_ready(url), process)
        yield url


def _is_ready(url: str) -> bool:
    time.sleep(0.1)
    with suppress(requests.RequestException), requests.Session() as session:
        session.trust_env = False
        return session.get(f"{url}/health", timeout=5).ok
    return False
