"""For `--worker-cls`: makes vLLM sample the script's tokens, at a GPU's steady pace.

It wraps the model runner's private `_sample`, since vLLM refuses logits processors together with
speculation. Only vLLM's own environment can import this module.
"""

import time
from pathlib import Path

import torch
from tokenizers import Tokenizer
from vllm.v1.worker.cpu_worker import CPUWorker

from tests.scripted.model.script import Script

FAVOUR = 1000.0  # added to a logit, so that what a grammar has masked stays masked
LOOK_AHEAD = 3
LONG_REPLY = 500  # tokens; the timed gates ask for such replies, and the rest need not wait


class Worker(CPUWorker):
    def load_model(self, *args, **options):
        super().load_model(*args, **options)
        folder = Path(self.model_config.model)
        self.script = Script.read(folder)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.step_ends = 0.0
        self.real_sample = self.model_runner._sample
        self.model_runner._sample = self.sample
        # The script needs no arithmetic, whose cost would differ from machine to machine.
        model, config = self.model_runner.model, self.model_config.hf_config
        model.forward = lambda positions, **_: torch.zeros(len(positions), config.hidden_size)
        model.compute_logits = lambda states: torch.zeros(len(states), config.vocab_size)

    def execute_model(self, scheduled):
        # Steps keep to a timetable from the start of a busy spell, and make up for a late one.
        running = self.model_runner.requests.keys() - scheduled.finished_req_ids
        if not running:
            self.step_ends = time.monotonic()
        self.step_ends += scheduled.total_num_scheduled_tokens * self.script.prompt_token_seconds
        return super().execute_model(scheduled)

    def sample(self, logits, speculation):
        rows, paced = iter(logits), False
        for index, request_id in enumerate(self.model_runner.input_batch.req_ids):
            request = self.model_runner.requests[request_id]
            if not hasattr(request, "plan"):
                request.plan = self.plan(request.prompt_token_ids)
            paced |= len(request.plan) > LONG_REPLY
            drafts = speculation.num_draft_tokens[index] if speculation else 0
            for ahead in range(drafts + 1):
                row, position = next(rows), len(request.output_token_ids) + ahead
                if not ahead and position < len(request.plan):
                    self.follow_grammar(request.plan, position, row)
                row[request.plan[position % len(request.plan)]] += FAVOUR  # ignore_eos wraps
        sampled = self.real_sample(logits, speculation)
        if paced:
            self.step_ends += self.script.step_seconds
        time.sleep(max(0, self.step_ends - time.monotonic()))
        return sampled

    def plan(self, prompt_ids):
        self.script = Script.read(self.model_config.model)  # so that a model can turn bad
        prompt = self.tokenizer.decode(prompt_ids, skip_special_tokens=False)
        reply = self.tokenizer.encode(self.script.reply(prompt), add_special_tokens=False)
        return [*reply.ids, self.model_config.hf_config.eos_token_id]

    def follow_grammar(self, plan, position, row):
        """Skips planned tokens that the grammar forbids, or else adds one that it asks for."""
        for skipped, token in enumerate(plan[position : position + LOOK_AHEAD]):
            if row[token].isfinite():
                del plan[position : position + skipped]
                return
        allowed = row.isfinite().nonzero().flatten()[:1000].tolist()
        visible = [token for token in allowed if self.tokenizer.decode([token]).strip()]
        plan.insert(position, (visible or allowed)[0])
