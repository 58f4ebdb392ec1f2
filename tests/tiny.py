"""A real language model that is small enough to train in a second, and a task for it."""

import csv
import itertools
import random
from dataclasses import replace

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from learning.backends.protocol import MemorySettings
from learning.backends.selection import local_backend
from learning.datasets.turns import text_demonstration
from learning.models import lora
from learning.models.policy import load_base_info, load_policy
from learning.rewards.grader import Grader
from learning.rewards.terms import ReferenceTerm, Rubric
from learning.sampling.vllm import ServerPool, ServerReplica
from learning.training.config import TrainingConfig
from learning.training.divergence import checked_mismatch
from learning.training.grpo import set_advantages
from learning.training.plan import TrainingData, TrainingPlan
from learning.training.run import Trainer
from learning.types import Answer, Prompt, Reference, Reply, Task

PROMPT = "name the kind"
KINDS = {"fruit": ["apple", "pear"], "animal": ["dog", "horse"]}
FILLERS = ["please", "today", "really", "just", "now", "again", "here", "maybe"]
TEMPLATE = (
    "{% for m in messages %}<|start|> {{ m.role }} {{ m.content }} <|end|> {% endfor %}"
    "{% if add_generation_prompt %}<|start|> assistant{% endif %}"
)
EXACT = Rubric(terms=[ReferenceTerm(name="right", match="exact")])


def word_tokenizer(template=TEMPLATE, more_words=()):
    words = ["<|end|>", "<|start|>", "?", "system", "user", "assistant", *PROMPT.split()]
    words += [*KINDS, *itertools.chain(*KINDS.values()), *FILLERS, *more_words]
    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(words)}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        eos_token="<|end|>",
        bos_token="<|start|>",
        chat_template=template,
    )


def save_tiny_model(folder, architecture="llama", template=TEMPLATE, more_words=(), **options):
    tokenizer = word_tokenizer(template, more_words)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        architecture,
        vocab_size=len(tokenizer.backend_tokenizer.get_vocab()),
        hidden_size=96,
        intermediate_size=192,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=512,
        eos_token_id=0,
        bos_token_id=1,
        **options,
    )
    model = AutoModelForCausalLM.from_config(config)
    # An adapter cannot change the head, and one of the usual scale never gives a sure answer.
    model.lm_head.weight.data *= 5
    if options:
        # Left at zero and one, they would hide a pass that forgets them.
        for weight in model.parameters():
            weight.data += 0.1 * torch.randn_like(weight) * (weight.ndim == 1)
    model.save_pretrained(folder)
    return str(folder)


def questions(count, start=0):
    """Distinct (text, kind) pairs."""
    every = [
        (" ".join([*fillers[:2], word, fillers[2]]), kind)
        for kind, words in KINDS.items()
        for word in words
        for fillers in itertools.product(FILLERS, repeat=3)
    ]
    random.Random(0).shuffle(every)
    return every[start : start + count]


def messages(text, reply=None):
    asked = [{"role": "system", "content": PROMPT}, {"role": "user", "content": text}]
    return asked if reply is None else [*asked, {"role": "assistant", "content": reply}]


def tasks(count, start=0):
    return [
        Task(text, Prompt.of(messages(text)), Reference.of(kind))
        for text, kind in questions(count, start)
    ]


def with_reference(task, text):
    return replace(task, reference=Reference.of(text))


def answer(task, text):
    return Answer(task, Reply(text))


def examples(some_tasks):
    return [text_demonstration(task) for task in some_tasks]


def plan(model, data, rubric=EXACT, **config):
    return TrainingPlan.of(load_base_info(model), rubric, TrainingConfig(**config), data)


def trainer(
    model, train, *, examples=(), validation=(), validation_examples=(), grader=None, **options
):
    config = {name: options.pop(name) for name in [*options] if name in TrainingConfig.model_fields}
    grader = grader or Grader(EXACT)
    data = TrainingData(train, examples, validation, validation_examples)
    return Trainer(
        policy=load_policy(model, torch.float32),
        plan=plan(model, data, grader.rubric, **config),
        grader=grader,
        **{"parent": None, "report": lambda *_: None} | options,
    )


def first_batch(trainer, tasks=None):
    """Sample and score one step's groups, and give them their advantages."""
    items = trainer.plan.tokeniser.tasks(tasks or trainer.plan.tasks)
    batch = trainer.collector.collect(items, trainer.sampler, step=1)
    for group in batch.groups:
        set_advantages(group, trainer.config)
    return batch


def mismatch(trainer, batch):
    weights = batch.server_weights or lora.snapshot(trainer.model)
    return checked_mismatch(trainer.backend, batch.groups, weights, limit=1)


def server(url, folder):
    return ServerPool([ServerReplica(url)], folder)


def sampled(model, stop_tokens, generations, **settings):
    """Fill in the generations' rollouts, by the in-process sampler."""
    backend = local_backend(model, MemorySettings(**settings))
    with backend.sampler(stop_tokens).session() as sample:
        for generation, done in zip(generations, sample(generations), strict=True):
            generation.rollouts = done.rollouts
    return backend


def save_demo_data(folder, count):
    """Gives the test questions."""
    (folder / "prompt.txt").write_text(PROMPT)
    test = questions(50, start=count)
    for name, rows in (("train", questions(count)), ("test", test)):
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *rows])
    return test
