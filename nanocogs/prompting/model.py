"""A causal language model that answers prompts greedily, through `transformers`, which is an extra."""

import math
from collections.abc import Sequence

import torch
import transformers

from data import Row
from nanocogs import devices, hub, identity
from nanocogs.cli import UserError
from nanocogs.parsing import Output
from nanocogs.prompting.shots import INPUT
from nanocogs.surprisal.pretrained import loading

STOP = f"\n{INPUT}"  # a model that has answered may go on to make up another example


class Answerer:
    def __init__(self, name: str, device_name: str | None, precision: str) -> None:
        device = devices.start(device_name)
        in_bf16 = devices.choose_precision(device, precision) == "bf16"  # never fp16, in which any model may overflow
        self.machine = devices.Machine(device, "bf16" if in_bf16 else "fp32")
        dtype = torch.bfloat16 if in_bf16 else torch.float32
        attention = "eager" if device.type == "cpu" else None  # a CPU's fused kernel is slow for one new token
        hub.fetch(name, "config.json")  # it says best why a model cannot be had
        with loading(name):
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            if config.is_encoder_decoder or type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING:
                raise UserError(f"{name} is of type {config.model_type!r}, and --model needs a causal language model")
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self.model, report = transformers.AutoModelForCausalLM.from_pretrained(
                name, dtype=dtype, attn_implementation=attention, trust_remote_code=False, output_loading_info=True
            )
        if report["missing_keys"]:  # they would be random
            raise UserError(f"{name} is not a whole language model: it has no {min(report['missing_keys'])}")
        tensors = (tensor.detach().flatten().view(torch.uint8) for tensor in self.model.parameters())
        self.weights = identity.digest(tensor.numpy() for tensor in tensors)  # numpy has no bf16
        self.positions = getattr(config.get_text_config(), "max_position_embeddings", math.inf)
        own_ends = self.model.generation_config.eos_token_id
        ends = [*(own_ends if isinstance(own_ends, list) else [own_ends]), self.tokenizer.eos_token_id]
        self.ends = [token for token in ends if token is not None]
        # A model's own settings may sample, or punish the repetition that LFs are full of.
        self.model.generation_config = transformers.GenerationConfig(eos_token_id=self.ends or None, pad_token_id=0)
        self.model.to(device)

    def encode(self, prompt: str) -> list[int]:
        """A chat model gets it as one message from its user, as a service would."""
        if not self.tokenizer.chat_template:
            return self.tokenizer.encode(prompt, verbose=False)
        message = {"role": "user", "content": prompt}
        text = self.tokenizer.apply_chat_template([message], add_generation_prompt=True, tokenize=False)
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def usual_limit(self, sentence: str, examples: Sequence[Row]) -> int:
        """Of new tokens: a parser's limit, and room for the longest example's output. It never depends on gold."""
        longest = max(len(self.tokenizer.tokenize(row.lf)) for row in examples)
        return 18 * len(self.tokenizer.tokenize(sentence)) + 48 + longest

    def refuse_too_long(self, prompt: str, limit: int) -> None:
        if (size := len(self.encode(prompt))) + limit > self.positions:
            cause = f"{size:,} tokens of prompt and {limit:,} of answer outgrow the model's {self.positions:,}"
            raise UserError(f"{cause}: lower --shots or --max-length")

    @torch.inference_mode()
    def answer(self, prompt: str, limit: int) -> Output:
        """One at a time, so that no answer depends on a batch, or on where a stop fell."""
        ids = torch.tensor([self.encode(prompt)], device=self.machine.device)
        start = ids.shape[1]

        def has_stopped(so_far: torch.Tensor, scores: object) -> bool:
            return STOP in self.tokenizer.decode(so_far[0, start:])

        written = self.model.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=limit, stopping_criteria=[has_stopped]
        )[0, start:].tolist()
        text, stop, _ = self.tokenizer.decode(written, skip_special_tokens=True).partition(STOP)
        return Output(text.strip(), hit_limit=not stop and written[-1] not in self.ends)
