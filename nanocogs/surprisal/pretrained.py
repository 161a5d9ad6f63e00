"""Surprisal under any other causal or masked language model: one adapter around `transformers`, which is an extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer
from torch import Tensor, nn

from model import Batch, at
from nanocogs.cli import UserError

MAX_POSITIONS = 8192  # of a model that has more, or no limit: a pass holds the logits of every position


class Adapter(nn.Module):
    """Has the methods of our own models. `transformers` always runs the head, so its states are already logits."""

    def __init__(self, model: Any, masked: bool) -> None:
        super().__init__()
        self.model = model
        self.masked = masked
        self.embedding = model.get_input_embeddings()
        config = model.config.get_text_config()
        positions = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", MAX_POSITIONS)
        for name, table in model.named_modules():
            if name.endswith("position_embeddings") and getattr(table, "padding_idx", None) is not None:
                positions -= table.padding_idx + 1  # RoBERTa's count starts there
        positions = min(positions, MAX_POSITIONS)
        self.config = SimpleNamespace(
            vocab_size=len(self.embedding.weight),
            bos_token_id=getattr(config, "bos_token_id", None),
            n_positions=positions,
            max_position_embeddings=positions,
        )

    def encode(self, ids: Tensor, shift: Tensor | None = None, places: Tensor | None = None) -> Tensor:
        """No row needs a padding mask: a masked model gets rows of one length, and a causal one never looks right."""
        if places is None:
            return self.model(ids, attention_mask=torch.ones_like(ids)).logits
        rows = max(1, 512 // ids.shape[1])  # at a time, since only one place of each is kept
        parts = zip(ids.split(rows), (places % (rows * ids.shape[1])).split(rows), strict=True)
        return torch.cat([at(self.encode(some), its_places) for some, its_places in parts])

    def logits(self, x: Tensor) -> Tensor:
        return x

    def forward(self, batch: Batch) -> Tensor:
        return batch.loss(at(self.encode(batch.source), batch.scored))


@contextmanager
def loading(source: str) -> Iterator[None]:
    """In here `transformers` is silent, and any failure is one line."""
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # it raises many kinds
        if "trust_remote_code" in str(error):
            raise UserError(f"{source} needs code of its own, and nanocogs never runs a model's code") from error
        raise UserError(f"transformers cannot load {source}: {' '.join(str(error).split())[:300]}") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@torch.no_grad()
def _looks_ahead(model: Adapter) -> bool:
    first, second = model.encode(torch.tensor([[2, 3, 4], [2, 3, 5]]))[:, :2]
    return not torch.allclose(first, second, atol=1e-2)


def load(source: str) -> tuple[Adapter, Tokenizer, dict[str, Any]]:
    """The model in fp32, its tokenizer, and the special tokens by their names, such as bos_token."""
    with loading(source):
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
        causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        if config.is_encoder_decoder or not (masked or causal):
            raise UserError(f"{source} is of type {config.model_type!r}: neither causal, nor masked, nor a T5")
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise UserError(f"{source} has no tokenizer that can be read as a tokenizer.json")
        config.get_text_config().use_cache = False
        kind = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
        how = {"dtype": torch.float32, "trust_remote_code": False, "output_loading_info": True}
        model, report = kind.from_pretrained(source, config=config, **how)
        if report["missing_keys"]:  # they would be random
            raise UserError(f"{source} is not a whole language model: it has no {min(report['missing_keys'])}")
        adapter = Adapter(model, masked)
        if not masked and _looks_ahead(adapter):
            raise UserError(f"{source} sees the words after the one that it predicts, and is not a masked model")
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.backend_tokenizer.no_padding()
    return adapter, tokenizer.backend_tokenizer, tokenizer.special_tokens_map
