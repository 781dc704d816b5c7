"""Writes a folder that serves both engines of server.py, for a model that lacks onnx/model.onnx.

pip install torch transformers onnxscript
python examples/reranker/export.py cross-encoder/ms-marco-MiniLM-L6-v2 reranker
python examples/reranker/server.py --engine onnx --model reranker
"""

from __future__ import annotations

import argparse
import logging
import shutil
import warnings
from pathlib import Path

import torch
from model import model_file
from transformers import AutoModelForSequenceClassification

INPUTS = "input_ids", "attention_mask", "token_type_ids"


def write_onnx(network: torch.nn.Module, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    torch.onnx.export(
        network,
        f=path,
        kwargs={name: torch.ones(3, 8, dtype=torch.int64) for name in INPUTS},
        dynamic_shapes={name: {0: "documents", 1: "tokens"} for name in INPUTS},
        external_data=False,
        verbose=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Copies a model, and adds onnx/model.onnx.")
    parser.add_argument("model", help="a folder, or a name on the hub")
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    network = AutoModelForSequenceClassification.from_pretrained(options.model).eval()
    network.save_pretrained(options.folder)
    shutil.copyfile(model_file(options.model, "tokenizer.json"), options.folder / "tokenizer.json")
    # The exporter remarks on the absence of torchvision, and on axes that share a name.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "# The axis name")
    write_onnx(network, options.folder / "onnx/model.onnx")


if __name__ == "__main__":
    main()
