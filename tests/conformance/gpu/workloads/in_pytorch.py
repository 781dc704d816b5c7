"""PyTorch, transformers, Triton and torch.compile, in one context."""

import contextlib
import functools
import gc
import importlib
import time

import phases
import pytorch_growth
import torch
from phases import CARD, MIB, card_mib, serve

RISING = list(pytorch_growth.rising_shapes(30))
STEADY = [(4, 128)] * (10 if CARD["is_simulator"] else 300)  # where no rate means anything
SECONDS_FOR_THE_IDLE_TRIM = 8  # which is due after 5
SECONDS_FOR_THE_CEILING = 4  # which a busy program may exceed for 1

# The slow imports, while another run has the GPU. If one fails, its phase fails in the same way.
IMPORTS = {
    "hugging_face": "transformers.models.llama.modeling_llama",
    "triton": "triton_kernel",
    "compiled": "torch._inductor.compile_fx",
}
for phase in filter(IMPORTS.get, phases.PHASES):
    with contextlib.suppress(Exception):
        importlib.import_module(IMPORTS[phase])

torch.set_grad_enabled(False)
torch.backends.cuda.enable_cudnn_sdp(False)  # which would compile a plan for each length


def checksum(tensor):
    """Of every bit. A sum of integers is the same in any order, and this one copies nothing."""
    return tensor.flatten().view(torch.int64).sum().item()


def tokens(shape):
    generator = torch.Generator().manual_seed(shape[1])
    return torch.randint(pytorch_growth.VOCABULARY, shape, generator=generator).cuda()


def emptied():
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return card_mib()


def allocator():
    if torch.cuda.get_allocator_backend() == "cudaMallocAsync":
        return "async"
    is_expandable = any(each["is_expandable"] for each in torch.cuda.memory_snapshot())
    return "expandable" if is_expandable else "native"


def served(model):
    """`overhead` is the context and the code: what the card holds that is not PyTorch's."""

    def compute(shape):
        return model(tokens(shape))

    is_finite = bool(compute(STEADY[0]).isfinite().all())
    serve(compute, checksum, RISING)  # which loads the kernels
    emptied()
    torch.cuda.reset_peak_memory_stats()
    steady, rising = serve(compute, checksum, STEADY), serve(compute, checksum, RISING)
    return rising | {
        "results": steady["results"] + rising["results"],
        "is_finite": is_finite,
        "steady_rate": steady["rate"],
        "live_peak": torch.cuda.max_memory_allocated() // MIB,
        "overhead": emptied() - torch.cuda.memory_reserved() // MIB,
        "allocator": allocator(),
        "version": torch.__version__,
    }


@functools.cache
def encoder():
    torch.manual_seed(0)
    return pytorch_growth.build_model()


def eager():
    return served(encoder())


def shrinking():
    """One large request, and then small ones with no pause in which an idle trim could act."""
    model, floor = encoder(), emptied()
    results = [checksum(model(tokens(shape))) for shape in (RISING[-1], STEADY[0])]
    deadline = time.monotonic() + (SECONDS_FOR_THE_CEILING if phases.SETTING == "ceiling" else 0)
    while card_mib() > floor + 256 and time.monotonic() < deadline:
        checksum(model(tokens(STEADY[0])))
    return {"floor": floor, "held": card_mib(), "results": results}


def graph():
    """Replays a graph, fills the cache beside it, rests until that is trimmed, and replays it."""
    model, given, side = encoder(), tokens(STEADY[0]), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        output = model(given)
    torch.cuda.synchronize()
    recorded = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recorded, stream=side):
        output.copy_(model(given))

    def replay():
        output.zero_()
        recorded.replay()
        return checksum(output)

    results, floor = [replay()], emptied()
    for shape in RISING[-6:]:
        results += checksum(model(tokens(shape))), replay()
    deadline = time.monotonic() + (0 if phases.SETTING == "bare" else SECONDS_FOR_THE_IDLE_TRIM)
    while card_mib() > floor + 32 and time.monotonic() < deadline:
        time.sleep(0.1)
    return {"floor": floor, "rested": card_mib(), "results": [*results, replay()]}


def hugging_face():
    from transformers import LlamaConfig, LlamaForCausalLM

    encoder.cache_clear()
    emptied()
    torch.manual_seed(0)
    shape = {"hidden_size": 1024, "intermediate_size": 2816, "num_attention_heads": 16}
    config = LlamaConfig(vocab_size=pytorch_growth.VOCABULARY, num_hidden_layers=2, **shape)
    with torch.device("cuda"):
        model = LlamaForCausalLM(config).to(torch.bfloat16).eval()
    emptied()
    return served(lambda given: model(given).logits)


def numbers(*shape):
    generator = torch.Generator().manual_seed(shape[0])
    return torch.rand(shape, generator=generator).half().cuda()


def triton():
    from triton_kernel import squares

    return serve(lambda size: squares(numbers(size)), checksum, [MIB // 4, MIB // 2, MIB])


def gated(rows, weights):
    """It has no reduction, whose result would depend on the configuration that Inductor picks."""
    return torch.nn.functional.silu(rows @ weights / 256) * rows + 1


def serve_compiled(has_graphs):
    options = {"triton.cudagraphs": has_graphs, "triton.autotune_pointwise": False}
    function, weights = torch.compile(gated, dynamic=True, options=options), numbers(256, 256)
    sizes = [size for size in (512, 1024, 2048) for _ in range(3)]
    return serve(lambda size: function(numbers(size, 256), weights), checksum, sizes)


def compiled():
    return serve_compiled(has_graphs=False)


def compiled_graphs():
    """What mode="reduce-overhead" does."""
    answer = serve_compiled(has_graphs=True)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"], "no graph was made"
    return answer


def refusal():
    def allocate(size):
        return torch.empty(size, dtype=torch.uint8, device="cuda")

    emptied()
    total, kept = torch.cuda.mem_get_info()[1], torch.arange(MIB).cuda()
    sizes = total // 2, total + 64 * MIB, total * 5 // 8
    return {
        "total": total // MIB,
        "refused": [phases.is_refused(allocate, size, torch.OutOfMemoryError) for size in sizes],
        "is_intact": torch.equal(kept.cpu(), torch.arange(MIB)),
    }


phases.run(globals())
