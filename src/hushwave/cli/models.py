"""`hushwave models`."""

import json

import click

from hushwave.audio import MODEL_RATE
from hushwave.runtime.model_file import WEIGHTS_DIRECTORY, find_model, list_bundled_models
from hushwave.runtime.onnx_backend import OnnxBackend


@click.command()
def models() -> None:
    """List the bundled models: size, cost, latency, training budget and measured scores."""
    from hushwave.terminal import print_table

    scores = json.loads((WEIGHTS_DIRECTORY / "scores.json").read_bytes())
    columns = []
    for name in list_bundled_models():
        metadata = OnnxBackend(find_model(name)).metadata
        facts, model_scores = metadata.facts, scores["models"][name]
        latency_samples = metadata.framing.compute_latency_samples(MODEL_RATE)
        columns.append(
            {
                "": name,
                "parameters": f"{facts['parameters']:,}",
                "GMAC/s": f"{facts['macs_a_second'] / 1e9:.2f}",
                "latency": f"{latency_samples / MODEL_RATE * 1e3:.0f} ms",
                "live": "yes" if metadata.framing.causal else "no",
                "training steps": f"{facts['training']['steps']:,}",
                "training audio": f"{facts['training']['audio_hours']:.1f} h",
                "PESQ": f"{model_scores['pesq']:.2f}",
                "STOI": f"{model_scores['stoi']:.3f}",
                "SI-SDR": f"{model_scores['si_sdr']:.1f} dB",
            }
        )
    header, *rows = ([key, *(column[key] for column in columns)] for key in columns[0])
    print_table("Bundled models", header, rows)
    print(scores["note"])
