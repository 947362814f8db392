"""Image-text models that need no download."""

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from ratherthan.concepts.naming.vocabulary import built_in_terms


def save_tiny(folder, family):
    """An untrained model of that family, small enough to make here."""
    words = ["end", "?", "!", *sorted({word for term in built_in_terms() for word in term.split()})]
    tokens = Tokenizer(models.WordLevel({word: id for id, word in enumerate(dict.fromkeys(words))}, unk_token="?"))
    tokens.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokens.post_processor = processors.TemplateProcessing(single="$A end", special_tokens=[("end", 0)])
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    ids = {"eos_token_id": 0, "pad_token_id": 0, "bos_token_id": 2}
    config = getattr(transformers, f"{family}Config")(
        text_config={**sizes, **ids, "vocab_size": len(words), "max_position_embeddings": 12},
        vision_config={**sizes, "image_size": 32, "patch_size": 8},
    )
    torch.manual_seed(0)
    getattr(transformers, f"{family}Model")(config).save_pretrained(folder)
    square = {"height": 32, "width": 32}
    getattr(transformers, f"{family}Processor")(
        getattr(transformers, f"{family}ImageProcessor")(size=square, crop_size=square),
        transformers.PreTrainedTokenizerFast(tokenizer_object=tokens, pad_token="end"),
    ).save_pretrained(folder)
    return str(folder)
