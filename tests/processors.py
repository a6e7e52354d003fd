"""The real processor classes of Qwen2.5-VL, Qwen3-VL and LLaVA-OneVision, around a tokenizer of bytes."""

import transformers as tf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

_TURN = "{% for message in messages %}<|im_start|>{{ message.role }}\n@<|im_end|>{% endfor %}<|im_start|>"
_QWEN = _TURN.replace(
    "@",
    "{% for part in message.content %}{% if part.type == 'text' %}{{ part.text }}{% else %}"
    "<|vision_start|><|{{ part.type }}_pad|><|vision_end|>{% endif %}{% endfor %}",
)
# As in the published one, all pictures come before all text.
_LLAVA = _TURN.replace(
    "@",
    "{% for part in message.content if part.type != 'text' %}<{{ part.type }}>{% endfor %}"
    "{% for part in message.content if part.type == 'text' %}{{ part.text }}{% endfor %}",
)


def _tokenizer(*specials):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({token: n for n, token in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<|im_start|>", "<|im_end|>", *specials])
    return tf.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<|im_end|>")


def make(name):
    if name == "smolvlm2":
        return tf.AutoProcessor.from_pretrained("HuggingFaceTB/SmolVLM2-256M-Video-Instruct")
    if name == "llava":
        return tf.LlavaOnevisionProcessor(
            tf.LlavaOnevisionImageProcessor(),
            _tokenizer("<image>", "<video>"),
            tf.LlavaOnevisionVideoProcessor(),
            num_image_tokens=729,
            chat_template=_LLAVA,
        )
    tokenizer = _tokenizer("<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>")
    kind, video = {
        "qwen2.5": (tf.Qwen2_5_VLProcessor, tf.Qwen2VLVideoProcessor),
        "qwen3": (tf.Qwen3VLProcessor, tf.Qwen3VLVideoProcessor),
    }[name]
    return kind(tf.Qwen2VLImageProcessor(), tokenizer, video(), chat_template=_QWEN)
