"""Opening a model from a file, the Hugging Face hub, a PyTorch module or a legacy Caffe2-style file."""
