"""Descriptions of processors: all that a kernel generator may know about one."""

from dataclasses import dataclass, replace

# A line of the caches.
LINE_BYTES = 64
LINE_FLOATS = LINE_BYTES // 4


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    triple: str
    cpu: str
    features: str
    # float32 lanes in a vector.
    lanes: int
    # The accumulators of a matrix product: this many rows of this many vectors.
    tile_rows: int
    tile_vectors: int

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def panel(self) -> int:
        """The columns of a product's tile."""
        return self.lanes * self.tile_vectors

    @property
    def converts_halves(self) -> bool:
        return self.has("f16c") or self.has("neon")

    @property
    def masks_cheaply(self) -> bool:
        """Whether masked loads and stores, of any element, cost about what whole ones do."""
        return self.has("avx512bw") and self.has("avx512vl")

    @property
    def outruns_its_caches(self) -> bool:
        """Intel's AVX-512 cores multiply two whole cache lines a cycle, far more than they can move."""
        return self.lanes == 16 and not self.cpu.startswith("znver")

    def on(self, triple: str, cpu: str, features: str) -> "Target":
        """The same widths and tiles on another processor. LLVM splits vectors that are too wide for it."""
        return replace(self, triple=triple, cpu=cpu, features=features)


_X86 = "x86_64-unknown-linux-gnu"
# A tile leaves registers for one row of the right operand and a broadcast element of the left.
AVX2 = Target("avx2", _X86, "haswell", "+avx2,+fma,+f16c", 8, 6, 2)
AVX512 = Target("avx512", _X86, "skylake-avx512", "+avx512f,+avx512vl,+avx512bw,+avx2,+fma,+f16c", 16, 6, 4)
NEON = Target("neon", "aarch64-unknown-linux-gnu", "generic", "+neon", 4, 6, 4)
PLAIN = Target("plain", _X86, "x86-64", "+sse2", 4, 4, 2)
TARGETS = (AVX512, AVX2, NEON, PLAIN)


def best_for(triple: str, cpu: str, features: str) -> Target:
    host = PLAIN.on(triple, cpu, features)
    if triple.startswith(("aarch64", "arm64")):
        return NEON.on(triple, cpu, ",".join(filter(None, [features, "+neon"])))
    if host.has("avx512f") and host.has("avx512vl") and host.has("avx512bw"):
        return AVX512.on(triple, cpu, features)
    return AVX2.on(triple, cpu, features) if host.has("avx2") and host.has("fma") else host
