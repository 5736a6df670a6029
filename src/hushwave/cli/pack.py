"""`hushwave pack`."""

from pathlib import Path

import click

from hushwave.audio import MODEL_RATE
from hushwave.errors import require_extra


@click.command()
@click.argument("directory", metavar="DIR", type=Path)
@click.option("-o", "--output", type=Path, required=True, metavar="PACKS", help="A new directory.")
@click.option(
    "--bitrate", default=32, type=click.IntRange(6, 256), show_default=True, metavar="KBIT/S"
)
def pack(directory: Path, output: Path, bitrate: int) -> None:
    """Compress a training corpus into Opus shards, which `train` reads like the directory."""
    with require_extra("train"):
        from hushwave.packer import write_pack

    index = write_pack(directory, output, bitrate)
    sample_counts = [clip.sample_count for shard in index.shards for clip in shard]
    hours = sum(sample_counts) / MODEL_RATE / 3600
    click.echo(f"packed {len(sample_counts)} files ({hours:.2f} h) into {output}", err=True)
