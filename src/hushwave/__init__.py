"""hushwave removes noise from speech."""

from hushwave.enhancer import Enhancer, enhance, enhance_file
from hushwave.errors import HushwaveError
from hushwave.runtime.stream import Stream
from hushwave.runtime.stream_batch import StreamBatch

__version__ = "0.1.0"

__all__ = ["Enhancer", "HushwaveError", "Stream", "StreamBatch", "enhance", "enhance_file"]
