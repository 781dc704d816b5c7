"""The cold memory failure in PyTorch: a speech server that keeps every voice it has ever used.

    python examples/pytorch_voices.py
    LD_PRELOAD=$PWD/build/libvramgov.so VRAMGOV_RESIDENT_LIMIT=6G python examples/pytorch_voices.py

A model of 4.4 GiB and 34 voices of 250 MiB do not fit a card of 12 GiB. Without a GPU, run
`make sim` and put `CUDASIM_MEMORY=12G tests/sim/run` before `python`.
"""

from __future__ import annotations

import argparse
import random
import sys
from collections.abc import Iterator

import torch
from torch import nn

WIDTH, LAYERS = 2048, 47
VOICES, FRAMES_PER_VOICE, TENSORS_PER_VOICE = 34, 64_000, 48
LETTERS, TEXT_LENGTH = 256, 64
MIB = 2**20

Voice = list[torch.Tensor]


def voice_on_disk(number: int, scale: float) -> Iterator[torch.Tensor]:
    """Made up, and the same each time: recordings of random lengths, one row a frame."""
    frames, tensors = round(FRAMES_PER_VOICE * scale), max(1, round(TENSORS_PER_VOICE * scale))
    cuts = sorted(random.Random(number).sample(range(1, frames), tensors - 1))
    generator = torch.Generator().manual_seed(number)
    for start, end in zip([0, *cuts], [*cuts, frames]):
        yield torch.rand(end - start, WIDTH, generator=generator, dtype=torch.float16)


def build_model(scale: float) -> nn.Module:
    place = {"device": "cuda", "dtype": torch.float16}
    layers = [
        nn.TransformerEncoderLayer(WIDTH, 16, 4 * WIDTH, batch_first=True, norm_first=True, **place)
        for _ in range(max(1, round(LAYERS * scale)))
    ]
    return nn.Sequential(nn.Embedding(LETTERS, WIDTH, **place), *layers).eval()


class Server:
    def __init__(self, scale: float) -> None:
        self.scale = scale
        self.model = build_model(scale)
        self.voices: dict[int, Voice] = {}

    def voice(self, number: int) -> Voice:
        if number not in self.voices:
            self.voices[number] = [each.cuda() for each in voice_on_disk(number, self.scale)]
        return self.voices[number]

    def speak(self, number: int) -> torch.Tensor:
        """Runs a text through the model, which then attends to each recording of the voice."""
        voice = self.voice(number)
        with torch.inference_mode():
            sound = self.model(torch.randint(LETTERS, (1, TEXT_LENGTH)).cuda())[0]
            for recording in voice:
                sound = sound + (sound / WIDTH @ recording.T).softmax(-1) @ recording
            return sound.cpu()

    def is_intact(self, number: int) -> bool:
        pairs = zip(self.voices[number], voice_on_disk(number, self.scale))
        return all(torch.equal(kept.cpu(), original) for kept, original in pairs)


def requested_voices(requests: int, seed: int = 1) -> list[int]:
    """Every voice is asked for, and a few are far more popular than the rest."""
    generator = random.Random(seed)
    popularity = [1 / rank for rank in range(1, VOICES + 1)]
    numbers = [*range(VOICES), *generator.choices(range(VOICES), popularity, k=requests - VOICES)]
    generator.shuffle(numbers)
    return numbers


def card_mib() -> int:
    free, total = torch.cuda.mem_get_info()
    return int(total - free) // MIB


def main() -> None:
    parser = argparse.ArgumentParser(description="Speak in many voices, and keep them all.")
    parser.add_argument("--scale", type=float, default=1, help="of the model and of each voice")
    parser.add_argument("--requests", type=int, default=120, help=f"at least {VOICES}")
    options = parser.parse_args()
    if options.requests < VOICES or options.scale * FRAMES_PER_VOICE < 1:
        parser.error("too few requests, or too small a scale")

    torch.manual_seed(0)
    server, checksum = Server(options.scale), 0
    print("request  voices  live MiB  card MiB")
    for request, number in enumerate(requested_voices(options.requests), start=1):
        try:
            checksum += int(server.speak(number).view(torch.int16).sum())
        except torch.cuda.OutOfMemoryError:
            sys.exit(f"Out of memory at request {request}, with {len(server.voices)} voices.")
        if request % 10 == 0 or request == options.requests:
            live = torch.cuda.memory_allocated() // MIB
            print(f"{request:7}  {len(server.voices):6}  {live:8}  {card_mib():8}", flush=True)
    if damaged := [number for number in server.voices if not server.is_intact(number)]:
        sys.exit(f"These voices have changed: {damaged}")
    print(f"All {len(server.voices)} voices read back bit for bit.")
    print(f"The speech from {torch.cuda.get_device_name()} has the checksum {checksum}.")


if __name__ == "__main__":
    main()
