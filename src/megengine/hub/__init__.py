"""Models from Git repositories, and weights from the web, cached on disk."""

from megengine.hub.hub import help, import_module, list, load, load_serialized_obj_from_url, pretrained

__all__ = ["help", "import_module", "list", "load", "load_serialized_obj_from_url", "pretrained"]
