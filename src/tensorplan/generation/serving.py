"""A decoder as vLLM serves it: split among GPUs, with continuous batching and chunked prompts."""

from math import ceil

from tensorplan.cost.device import Device
from tensorplan.generation.decoder import Decoder
from tensorplan.generation.engine import Footprint, Speed, Time, Workload
from tensorplan.generation.rates import FittedTimes, time_of_step
from tensorplan.generation.steps import Shard, Step

MEMORY_SHARE = 0.9  # vLLM's --gpu-memory-utilization
_ROUNDS = 10  # of requests in a load test, as in the InferenceMAX benchmark
_BLOCK = 16  # the tokens in a page of the cache
_SMALL_STEP = 2048  # vLLM's default --max-num-batched-tokens on a GPU of under 70 GiB
_LARGE_GPU_GB = 75


class Server:
    def __init__(
        self, decoder: Decoder, device: Device, gpus: int, max_memory_bytes: float | None = None
    ) -> None:
        self._decoder, self._device, self._gpus = decoder, device, gpus
        self._shard, self._times = Shard(decoder, gpus), FittedTimes(device)
        is_small = not device.serving and (device.memory_gb or 0) < _LARGE_GPU_GB
        self._step_tokens = _SMALL_STEP if is_small else self._times.serving.step_tokens
        own = device.memory_gb and gpus * device.memory_gb * 1e9 * MEMORY_SHARE
        self.capacity_bytes = min(filter(None, (own, max_memory_bytes)), default=None)
        self.method = "fitted" if device.serving else "scaled"

    @property
    def description(self) -> str:
        if self._device.serving:
            return f"predicted from the kernels of {self._device.serving.runtime} on this GPU"
        return (
            f"an estimate for vLLM, from this GPU's peaks and {self._times.donor.name}'s efficiency"
        )

    def step_tokens(self, work: Workload) -> int:
        """The most tokens in a step. There must be room for prompts beside those that decode."""
        return max(self._step_tokens, 2 * work.batch)

    def footprint(self, work: Workload) -> Footprint:
        decoder, gpus = self._decoder, self._gpus
        tokens = min(self.step_tokens(work), work.batch * work.prompt)
        fullest = Step(work.batch - 1, prompts=1, new=max(tokens - work.batch + 1, 1))
        cache = work.batch * decoder.cache_bytes(work.context, gpus)
        paging = work.batch * self._paged_bytes(work.context) - cache
        activations = gpus * self._shard.activation_bytes(fullest)
        return Footprint(
            decoder.weight_bytes, cache, activations, decoder.copied_bytes(gpus) + paging
        )

    def _paged_bytes(self, context: int) -> int:
        return self._decoder.cache_bytes(ceil(context / _BLOCK) * _BLOCK, self._gpus)

    def _running(self, work: Workload) -> int:
        """Pages are taken as they fill, so it is the requests' mean length that must fit."""
        if self.capacity_bytes is None:
            return work.batch
        taken = self.footprint(work).total - work.batch * self._paged_bytes(work.context)
        room = int((self.capacity_bytes - taken) // self._paged_bytes(work.mean_context))
        return min(room, work.batch) if room > 0 else work.batch

    def _time(self, step: Step) -> Time:
        return time_of_step(self._shard.launches(step), self._times)

    def speed(self, work: Workload) -> Speed:
        """Means over a load test: all the requests come at once, and then a new one whenever one
        ends. After the first round they are out of step."""
        running = self._running(work)
        first, each = self._steady(work._replace(batch=running))
        latency = first.ns + (work.generate - 1) * each.ns
        burst = self._time(Step(prompts=1, new=work.prompt)).ns * (running - 1) / 2 / _ROUNDS
        waiting = Time.of([("queueing", (work.batch / running - 1) * latency + burst)])
        notes = [
            f"{wanted} was never timed on this GPU, so {used} stands in for it"
            for wanted, used in self._times.stand_ins.items()
        ]
        if self._gpus > 1 and not self._device.serving:
            notes.append(f"the GPUs are taken to be linked as {self._times.donor.name}'s are")
        return Speed(Time.weighted((1, first), (1, waiting)), each, running, notes)

    def _steady(self, work: Workload) -> tuple[Time, Time]:
        """The times to the first token, and for each later one."""
        prompt, batch, decodes = work.prompt, work.batch, max(work.generate - 1, 1)
        budget, context = self.step_tokens(work), work.mean_context
        chunks = ceil(prompt / (budget - batch + 1))

        def mixed(decoding: float, prompt_tokens: float) -> Time:
            new = min(prompt_tokens, prompt / chunks)
            return self._time(Step(decoding, context, prompt_tokens / new, new, (prompt - new) / 2))

        # While one request decodes, each of the others brings a new prompt.
        arriving, others = (batch - 1) * chunks, (batch - 1) * decodes / (decodes + chunks)
        own = mixed(others, prompt / chunks)
        if arriving <= decodes:
            share, plain = arriving / decodes, self._time(Step(batch, context))
            each = Time.weighted((share, own), (1 - share, plain))
            ahead = share * own.ns**2 + (1 - share) * plain.ns**2 if batch > 1 else 0
            waiting = ahead / each.ns / 2  # for the step that is under way, which tends to be long
        else:  # every step has prompts in it, and past the budget they queue
            decoding = min(others + 1, max(budget * decodes / (prompt + decodes), 1))
            own = each = mixed(decoding, min(decoding * prompt / decodes, budget))
            waiting = (max(batch * decodes / decoding - decodes - chunks, 0) + 0.5) * each.ns
        return Time.weighted((chunks, own), (1, Time.of([("queueing", waiting)]))), each

    def flags(self, work: Workload) -> list[str]:
        """Of `vllm serve`, for the settings that were priced."""
        decoder = self._decoder
        flags = {
            "tensor-parallel-size": self._gpus,
            "dtype": decoder.dtype.value,
            "kv-cache-dtype": "fp8" if decoder.cache.name == "fp8" else None,
            "max-model-len": work.context,
            "max-num-seqs": work.batch,
            "max-num-batched-tokens": self.step_tokens(work),
            "gpu-memory-utilization": MEMORY_SHARE,
        }
        return [
            word for flag, value in flags.items() if value for word in (f"--{flag}", str(value))
        ]
