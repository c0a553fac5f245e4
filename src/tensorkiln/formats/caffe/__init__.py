"""Caffe's nets, for inference: a `.prototxt` with the layers and a `.caffemodel` with their weights."""

from .net import load_model

__all__ = ["load_model"]
