"""The architectures that `zoo.py` measures, with the sizes of their inputs. This file needs no PyTorch."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple


class Input(NamedTuple):
    dims: tuple[int, ...]
    small_dims: tuple[int, ...]
    is_integer: bool = False


@dataclass(frozen=True)
class Model:
    kind: str
    """A `model_type` of transformers, or the name of a class in diffusers."""
    inputs: dict[str, Input]
    config: dict[str, Any] = field(default_factory=dict)
    """Where the published model differs from the default configuration, and how its stages are cut."""
    small: dict[str, Any] = field(default_factory=dict)
    """What the small version changes, beyond `SMALL`."""
    factory: str = "AutoModel"
    """The class in transformers that builds it, or "diffusers"."""
    trains: bool = False


TWO_LAYERS = dict.fromkeys(
    ["num_hidden_layers", "num_layers", "n_layer", "num_decoder_layers", "encoder_layers", "decoder_layers"], 2
)
SMALL = {
    **dict.fromkeys(["hidden_size", "d_model", "n_embd", "embedding_size", "word_embed_proj_dim"], 64),
    **dict.fromkeys(["intermediate_size", "d_ff", "d_inner", "ffn_dim", "encoder_ffn_dim", "decoder_ffn_dim"], 160),
    **dict.fromkeys(["num_attention_heads", "num_heads", "n_head", "num_key_value_heads"], 2),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 2),
    **dict.fromkeys(["head_dim", "d_head", "d_kv"], 32),
    **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 1),
    "decoder_start_token_id": 1,
    "vocab_size": 300,
    "image_size": 64,
}
"""These two tables change the whole numbers that a configuration has under those names, and add no others."""
INTEGERS_BELOW = 300


def _ids(batch: int, length: int, small_length: int = 48) -> Input:
    return Input((batch, length), (2, small_length), is_integer=True)


def _encoder(kind: str, batch: int = 16, length: int = 512, **more: Any) -> Model:
    return Model(kind, {"input_ids": _ids(batch, length)}, **more)


def _decoder(kind: str, batch: int = 1, length: int = 2048, **more: Any) -> Model:
    return _encoder(kind, batch, length, factory="AutoModelForCausalLM", **more)


def _translator(kind: str) -> Model:
    return Model(kind, {"input_ids": _ids(16, 512), "decoder_input_ids": _ids(16, 128, 20)})


def _vision(kind: str, batch: int = 32, side: int = 224, **more: Any) -> Model:
    return Model(kind, {"pixel_values": Input((batch, 3, side, side), (2, 3, 64, 64))}, **more)


def _speech(kind: str) -> Model:
    """Takes ten seconds of sound at 16 kHz."""
    small = {"conv_dim": [24] * 7, "num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 4}
    return Model(kind, {"input_values": Input((8, 160_000), (2, 6000))}, small=small)


def _training(model: Model) -> Model:
    return replace(model, trains=True)


def _convnext(blocks: int) -> Model:
    return _vision("convnext", config={"depths": [blocks] * 4}, small={"hidden_sizes": [8, 16, 24, 40]})


def _per_image(batch: int) -> Input:
    return Input((batch,), (2,), is_integer=True)


_UNET = {
    "down_block_types": ["CrossAttnDownBlock2D", "DownBlock2D"],
    "up_block_types": ["UpBlock2D", "CrossAttnUpBlock2D"],
    "block_out_channels": [320, 640],
    "layers_per_block": 1,
    "cross_attention_dim": 768,
}

MODELS = {
    # Text
    "albert": _encoder("albert", config={"hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 3072}),
    "bart": _translator("bart"),
    "bert_train": _training(_encoder("bert")),
    "convbert": _encoder("convbert"),
    "deberta_v2": _encoder("deberta-v2"),
    "electra_train": _training(_encoder("electra", 64, 128)),
    "mobilebert": _encoder("mobilebert", 64, 128, small={"intra_bottleneck_size": 32, "embedding_size": 24}),
    "modernbert": _encoder("modernbert", 4, 2048, small={"local_attention": 16}),
    "mpnet": _encoder("mpnet", config={"max_position_embeddings": 514}),
    "squeezebert": _encoder("squeezebert", 64, 128),
    "t5": _translator("t5"),
    "t5_train": _training(_translator("t5")),
    "xlnet": _encoder("xlnet", 8),
    # Language models
    "bloom": _decoder("bloom", 2, config={"hidden_size": 2048, "n_head": 16}),
    "falcon": _decoder("falcon", small={"num_kv_heads": 2}),
    "gemma2": _decoder("gemma2", 1, 4096, config={"attn_implementation": "eager"}, small={"sliding_window": 16}),
    "gpt_neox": _decoder("gpt_neox"),
    "gptj": _decoder("gptj", small={"rotary_dim": 16}),
    "mamba2": _encoder(
        "mamba2",
        2,
        2048,
        config={"hidden_size": 1024, "num_heads": 32, "n_groups": 1},
        small={"num_heads": 4, "state_size": 16, "chunk_size": 16},
    ),
    "olmo_train": _training(_decoder("olmo")),
    "opt": _decoder("opt", 4),
    "phi": _decoder("phi", 2),
    "qwen3_train": _training(_decoder("qwen3")),
    "stablelm": _decoder("stablelm", 1, 4096),
    # Images
    "beit": _vision("beit"),
    "clip_vision_train": _training(_vision("clip_vision_model", 256)),
    "convnext": _convnext(2),
    "convnext_train": _training(_convnext(1)),
    "dinov2": _vision("dinov2", 8, 518, config={"image_size": 518}),
    "efficientnet": _vision(
        "efficientnet",
        config={
            "width_coefficient": 1.0,
            "depth_coefficient": 1.0,
            "hidden_dim": 1280,
            "num_block_repeats": [1, 2, 2, 2, 2, 2, 1],
        },
        small={"width_coefficient": 0.25, "hidden_dim": 320, "num_block_repeats": [1, 2, 1, 1, 1, 1, 1]},
    ),
    "focalnet": _vision("focalnet", config={"depths": [2] * 4}, small={"embed_dim": 8, "depths": [1] * 4}),
    "mobilenet_v2": _vision("mobilenet_v2", 64, small={"depth_multiplier": 0.25}),
    "mobilevit": _vision(
        "mobilevit", 32, 256, small={"hidden_sizes": [16, 24, 32], "neck_hidden_sizes": [8, 8, 16, 16, 24, 24, 40]}
    ),
    "poolformer": _vision("poolformer", config={"depths": [2] * 4}, small={"hidden_sizes": [8, 16, 24, 40]}),
    "regnet": _vision(
        "regnet", config={"depths": [1, 2, 2, 1]}, small={"hidden_sizes": [16, 24, 32, 48], "groups_width": 8}
    ),
    "resnet_train": _training(_vision("resnet", config={"depths": [1] * 4}, small={"hidden_sizes": [16, 32, 48, 64]})),
    "segformer": _vision("segformer", 8, 512, small={"hidden_sizes": [8, 16, 40, 32], "depths": [1] * 4}),
    "swin": _vision(
        "swin", config={"depths": [2] * 4}, small={"embed_dim": 12, "window_size": 2, "depths": [2, 1, 1, 1]}
    ),
    "vit_384": _vision("vit", 16, 384, config={"image_size": 384}),
    # Sound
    "hubert": _speech("hubert"),
    "wav2vec2": _speech("wav2vec2"),
    "whisper": Model(
        "whisper",
        {"input_features": Input((16, 80, 3000), (2, 80, 60)), "decoder_input_ids": _ids(16, 128, 20)},
        small={"max_source_positions": 30},
    ),
    # Diffusion
    "dit": Model(
        "DiTTransformer2DModel",
        {
            "hidden_states": Input((32, 4, 32, 32), (2, 4, 8, 8)),
            "timestep": _per_image(32),
            "class_labels": _per_image(32),
        },
        config={"num_layers": 2},
        small={"num_attention_heads": 2, "attention_head_dim": 24, "sample_size": 8},
        factory="diffusers",
    ),
    "sd_unet": Model(
        "UNet2DConditionModel",
        {
            "sample": Input((2, 4, 64, 64), (2, 4, 8, 8)),
            "timestep": _per_image(2),
            "encoder_hidden_states": Input((2, 77, 768), (2, 7, 24)),
        },
        config=_UNET,
        small={
            "block_out_channels": [16, 32],
            "cross_attention_dim": 24,
            "norm_num_groups": 4,
            "attention_head_dim": 2,
        },
        factory="diffusers",
    ),
}
