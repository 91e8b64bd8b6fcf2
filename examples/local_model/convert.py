"""Convert SmolLM3's safetensors weights to a 4-bit GGUF file, with NumPy instead of PyTorch."""

import json
import os
import struct
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from .errors import LocalModelError

Quantization = gguf.GGMLQuantizationType
ROWS_AT_ONCE = 256  # The embedding is 1 GB as float32, and quantizing makes several copies.


def convert(source: Path, target: Path) -> None:
    """Write the model in the folder `source` to `target`, which appears whole or not at all."""
    config = json.loads((source / "config.json").read_bytes())
    partial = target.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "smollm3")
    try:
        _add_dimensions(writer, config)
        _add_tokenizer(writer, source)
        _add_weights(writer, source, config)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        with partial.open("r+b") as file:
            os.fsync(file.fileno())  # Or a power cut could keep the new name and lose the data.
        partial.replace(target)
    finally:
        writer.close()
        partial.unlink(missing_ok=True)


def _add_dimensions(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base(float(config["rope_theta"]))


def _add_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    by_id = {i: (text, gguf.TokenType.NORMAL) for text, i in tokenizer["model"]["vocab"].items()}
    for token in tokenizer["added_tokens"]:
        # Control tokens are left out of replies, so <tool_call> and the like must not be ones.
        kind = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        by_id[token["id"]] = (token["content"], kind)
    texts, kinds = zip(*(by_id[i] for i in range(len(by_id))), strict=True)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smaug-bpe")  # llama.cpp's name for this way of splitting words.
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer, quiet=True)
    writer.add_add_bos_token(False)


def _add_weights(writer: gguf.GGUFWriter, source: Path, config: dict[str, Any]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.SMOLLM3, config["num_hidden_layers"])
    tensors = _map_tensors(source)
    for name, bits in tqdm(tensors.items(), desc="Converting", unit="tensor"):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            bits = bits[_rotary_order(len(bits), _head_size(config))]
        kind = _quantization(name, bits.ndim)
        pieces = [
            gguf.quantize(_widen(bits[row : row + ROWS_AT_ONCE]), kind)
            for row in range(0, len(bits), ROWS_AT_ONCE)
        ]
        gguf_name = names[name.removesuffix(".weight")] + ".weight"
        writer.add_tensor(gguf_name, np.concatenate(pieces), raw_dtype=kind)


def _map_tensors(source: Path) -> dict[str, NDArray[np.uint16]]:
    """Map each tensor as raw bits, since NumPy has no bfloat16 for `safetensors` to return."""
    tensors: dict[str, NDArray[np.uint16]] = {}
    for shard in sorted(source.glob("*.safetensors")):
        with shard.open("rb") as file:
            (header_size,) = struct.unpack("<Q", file.read(8))
            header = json.loads(file.read(header_size))
            data_start = file.tell()
        header.pop("__metadata__", None)
        for name, entry in header.items():
            if entry["dtype"] != "BF16":
                raise LocalModelError(
                    f"{name} in {shard} is {entry['dtype']}, and only BF16 can be converted. "
                    "Name a GGUF file of your own instead."
                )
            offset = data_start + entry["data_offsets"][0]
            tensors[name] = np.memmap(shard, "<u2", "r", offset, tuple(entry["shape"]))
    return tensors


def _widen(bits: NDArray[np.uint16]) -> NDArray[np.float32]:
    """A bfloat16 is the upper half of a float32."""
    return np.left_shift(np.asarray(bits), 16, dtype=np.uint32).view(np.float32)


def _rotary_order(rows: int, head_size: int) -> NDArray[np.intp]:
    """Transformers pairs a head's first half with its second; llama.cpp pairs neighbours."""
    return np.arange(rows).reshape(-1, 2, head_size // 2).transpose(0, 2, 1).ravel()


def _quantization(name: str, dimensions: int) -> gguf.GGMLQuantizationType:
    if dimensions == 1:
        return Quantization.F32
    # The embedding is also the output layer, where rounding costs the most accuracy.
    return Quantization.Q8_0 if "embed_tokens" in name else Quantization.Q4_0


def _head_size(config: dict[str, Any]) -> int:
    return int(config["hidden_size"] // config["num_attention_heads"])
