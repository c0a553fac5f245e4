"""What this installation can do, under the names of MXNet's build options."""

from importlib.util import find_spec
from typing import NamedTuple

from .context import num_gpus

_NAMES = """
    CUDA CUDNN NCCL CUDA_RTC TENSORRT CPU_SSE CPU_SSE2 CPU_SSE3 CPU_SSE4_1 CPU_SSE4_2 CPU_SSE4A CPU_AVX
    CPU_AVX2 OPENMP SSE F16C JEMALLOC BLAS_OPEN BLAS_ATLAS BLAS_MKL BLAS_APPLE LAPACK MKLDNN OPENCV CAFFE
    PROFILER DIST_KVSTORE CXX14 INT64_TENSOR_SIZE SIGNAL_HANDLER DEBUG TVM_OP
""".split()  # noqa: SIM905


class Feature(NamedTuple):
    name: str
    enabled: bool

    def __repr__(self) -> str:
        return f"{'✔' if self.enabled else '✖'} {self.name}"


def feature_list() -> list[Feature]:
    """Options that only describe how MXNet's own library was compiled are off."""
    enabled = {
        **dict.fromkeys(("CUDA", "CUDNN"), num_gpus() > 0),
        **dict.fromkeys(("LAPACK", "PROFILER", "DIST_KVSTORE"), True),
        "OPENCV": find_spec("cv2") is not None,
    }
    return [Feature(name, enabled.get(name, False)) for name in _NAMES]


class Features(dict[str, Feature]):
    def __init__(self) -> None:
        super().__init__({feature.name: feature for feature in feature_list()})

    def __repr__(self) -> str:
        return str(list(self.values()))

    def is_enabled(self, feature_name: str) -> bool:
        if feature_name.upper() not in self:
            raise RuntimeError(f"Feature {feature_name!r} is unknown; the features are {list(self)}")
        return self[feature_name.upper()].enabled
