"""Converting the Caffe2-style quantized files that PyTorch 1.x wrote to standard QDQ."""

from qbench.importers.caffe2.convert import is_caffe2, to_qdq

__all__ = ["is_caffe2", "to_qdq"]
