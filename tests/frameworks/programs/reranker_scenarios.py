"""cross-encoder/ms-marco-MiniLM-L6-v2, loaded and called through transformers."""

import torch
from launch import DEPS
from serving import serve_all, text_shapes
from simulator import MIB, run_scenario
from transformers import AutoModelForSequenceClassification, AutoTokenizer

FOLDER = DEPS / "models/reranker"
QUERY = "how much memory does it need"


def serve():
    tokenizer = AutoTokenizer.from_pretrained(FOLDER)
    model = AutoModelForSequenceClassification.from_pretrained(FOLDER).cuda().eval()

    @torch.inference_mode()
    def rank(shape):
        batch, length = shape
        passages = ["word " * (length - index % 8) for index in range(batch)]
        inputs = tokenizer(
            [QUERY] * batch, passages, padding=True, truncation=True, return_tensors="pt"
        )
        assert model(**inputs.to("cuda")).logits.cpu().shape == (batch, 1)

    result = serve_all(rank, text_shapes(100), torch.OutOfMemoryError)
    return result | {
        "live_peak": torch.cuda.max_memory_allocated() / MIB,
        "retries": torch.cuda.memory_stats()["num_alloc_retries"],
        "card": torch.cuda.get_device_properties(0).total_memory / MIB,
    }


run_scenario(globals())
