"""A trained network as a parser: sentences to token ids, model.generate, and back to text."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import data
import t5_load
from data import EOS, Codec, Row
from evaluate import string_match
from model import Rule, generate, greedy
from nanocogs import devices, fast, fresh_variables, parsing, plugins, runs
from nanocogs.cli import UserError, is_out_of_memory, notice
from nanocogs.files import Record
from nanocogs.parsing import Decoding, Output
from nanocogs.results import Verdict

_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]  # cuDNN's is slow here
_KERNELS_LOCK = threading.Lock()  # the choice of kernels holds for the whole process


class Parser:
    """Opening one and parsing with it change nothing, on disk or in the process."""

    def __init__(self, run: runs.Run, device: torch.device, precision: str = "auto") -> None:
        self.run = run
        self.record = run.record
        self.device = device
        self.precision = devices.choose_precision(device, precision, preferred=run.record["precision"])
        self.machine = devices.describe(device) | {"precision": self.precision}
        self.is_slow = device.type == "cpu" and run.record["flags"]["head"] == "decoder"
        self.target = plugins.target(run.record["flags"])(run.record, run.folder)
        self.codec = Codec(t5_load.load_tokenizer(str(run.folder)), run.record["inputs"])
        self.model = plugins.architecture(run.record["flags"]).load(str(run.folder), run.weights)
        if self.precision == "bf16":
            fast.round_matrices(self.model)
        self.model.to(device)

    def parse(self, sentences: Sequence[str], decoding: Decoding) -> list[Output]:
        """One batch, or if memory runs out, its two halves."""
        try:
            with ExitStack() as stack, torch.inference_mode():
                stack.enter_context(torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16"))
                if self.device.type == "cuda":
                    stack.enter_context(_KERNELS_LOCK)
                    stack.enter_context(sdpa_kernel(_KERNELS))
                return self.write(sentences, decoding)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error) or len(sentences) == 1:
                raise
        half = len(sentences) // 2
        return self.parse(sentences[:half], decoding) + self.parse(sentences[half:], decoding)

    def write(self, sentences: Sequence[str], decoding: Decoding) -> list[Output]:
        sources = [self.codec.source(sentence) for sentence in sentences]
        max_lengths = [self.max_length(source, decoding) for source in sources]
        model = self.model
        rule: Rule = greedy
        if decoding.rule in ("fresh", "unshared"):
            rule = fresh_variables.rule(self.numbers, greedy, pool=decoding.rule == "fresh")
        if decoding.rule == "sample":
            from nanocogs.parsers import search

            rule = search.sampler(sentences, decoding.top_p, decoding.seed)
        if self.record["vocabulary"]:
            from nanocogs.parsers import trimming

            model = trimming.Narrowed(model, self.record["vocabulary"], sources)
            rule = model.restrict(rule)
        if decoding.rule == "beams":
            from nanocogs.parsers import search

            written = search.beam_search(model, sources, max_lengths, decoding.beams)
        else:
            written = generate(model, sources, max_lengths, rule)
        return [Output(self.text(tokens), tokens[-1] != EOS) for tokens in written]

    def text(self, tokens: Sequence[int]) -> str:
        return self.target.decode(self.codec.text(tokens[:-1] if tokens[-1] == EOS else tokens))

    def max_length(self, source: Sequence[int], decoding: Decoding) -> int:
        """The most tokens that may be written. It follows from the input and from training, and never from gold."""
        per_source_token = max(18, 2 * self.record["stretch"])  # 18 is ample for the LFs of COGS and its kin
        usual = max(per_source_token * len(source), self.record["longest_output"]) + 48
        return min(decoding.max_length or usual, getattr(self.model, "max_length", 20_000))

    def batches(self, sentences: Sequence[str], decoding: Decoding) -> Iterator[list[str]]:
        """Groups of like length whose KV cache fits in memory. A sentence that is too long is refused first."""
        sources = [self.codec.source(sentence) for sentence in sentences]
        lengths = [(len(source) + self.max_length(source, decoding)) * decoding.beams for source in sources]
        for group in data.by_length(lengths, self.cache_tokens()):
            yield [sentences[i] for i in group]

    def cache_tokens(self) -> int:
        # A key projection has H * K rows, so this is layers * H * K: the numbers in one token's cached keys.
        keys = sum(len(w) for name, w in self.model.named_parameters() if re.match(r"decoder.*attention\.k\.w", name))
        bytes_a_number = 2 if self.precision == "bf16" else 4
        return devices.free_memory(self.device) // (2 * max(keys, 512) * bytes_a_number)  # 2: keys and values

    def typed(self, text: str) -> str:
        return parsing.typed(text, self.record)

    def parse_one(self, sentence: str, decoding: Decoding) -> str:
        """For a sentence that the user gave."""
        if not sentence:
            raise UserError("the sentence is empty")
        if unread := [word for word in self.codec.split(sentence) if not self.codec.can_read(word)]:
            notice(f"the model's tokenizer does not know: {' '.join(unread)}")
        (output,) = self.parse([sentence], decoding)
        if output.hit_limit:
            notice("this output hit the length limit")
        return output.lf

    def readings(self, sentence: str) -> list[Record]:
        raise UserError(f"readings need a run of --arch grammar, and {self.run.folder} gives one output a sentence")

    def review(self, verdicts: list[Verdict], decoding: Decoding) -> tuple[list[Verdict], Record]:
        """Tell the misses that no weights could have avoided. Returns the verdicts, and fields for the result."""
        reviewed = [v._replace(cause="unwritable") if v.cause and not self.can_write(v.row) else v for v in verdicts]
        unwritable = sum(verdict.cause == "unwritable" for verdict in reviewed)
        return reviewed, {"unwritable": unwritable, "unreadable": self.count_unreadable(verdicts)}

    def count_unreadable(self, verdicts: list[Verdict]) -> int:
        return sum(self.codec.unknown in self.codec.source(verdict.row.sentence) for verdict in verdicts)

    def can_write(self, row: Row) -> bool:
        """Whether the tokens that it may choose can spell the row's target, within the usual limit of length."""
        text = self.target.encode(row)
        tokens = self.codec.encode(text.split())
        source = self.codec.source(row.sentence)
        if self.record["vocabulary"] and not set(tokens) - set(source) <= set(self.record["vocabulary"]):
            return False
        return len(tokens) <= self.max_length(source, Decoding()) and string_match(text, self.codec.text(tokens[:-1]))

    @cached_property
    def numbers(self) -> fresh_variables.Numbers:
        verbatim_lfs = self.record["flags"]["target"] == "verbatim" and self.record["lfs"]
        if not (verbatim_lfs or self.record["random_variables"]):
            raise UserError(f"{self.run.folder} does not choose its variables: only a model of verbatim LFs does")
        known = self.record
        if "numbers" not in known:  # an earlier release did not record them
            known = fresh_variables.describe(runs.dataset_of(self.record).rows("train"), self.target.encode)
        return fresh_variables.Numbers.of(known["numbers"], self.codec)

    def used_number_ratio(self, dataset: data.Dataset) -> float:
        from nanocogs.parsers.search import used_number_ratio

        examples = self.codec.examples(data.sample(dataset.rows("dev"), 100))
        with torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16"):
            return used_number_ratio(self.model, examples, self.numbers)
