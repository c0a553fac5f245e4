// Enough of CUDA C to run generated kernels on the host. Threads with barriers are coroutines.
#include <ucontext.h>

#define __global__
#define __device__
#define __shared__ static
#define ONE(name) double name(double); float name##f(float);
#define TWO(name) double name(double, double); float name##f(float, float);
extern "C" {
ONE(floor) ONE(ceil) ONE(trunc) ONE(rint) ONE(round) ONE(sqrt) ONE(exp) ONE(expm1) ONE(log) ONE(log1p) ONE(erf)
ONE(sin) ONE(cos) ONE(tan) ONE(asin) ONE(acos) ONE(atan) ONE(sinh) ONE(cosh) ONE(tanh) ONE(asinh) ONE(acosh)
float fmaf(float, float, float);
ONE(atanh) ONE(fabs) TWO(pow) TWO(atan2) TWO(fmod) TWO(fmin) TWO(fmax) TWO(copysign)
}

static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;
static const long long* words;

template <typename To, typename From> static To same_bits(From x) { To y; __builtin_memcpy(&y, &x, sizeof y); return y; }
#define __uint_as_float(x) same_bits<float, unsigned>(x)
#define __float_as_uint(x) same_bits<unsigned, float>(x)
#define __longlong_as_double(x) same_bits<double, long long>(x)
#define from_float16(x) (float)same_bits<_Float16, unsigned short>(x)
#define to_float16(x) same_bits<unsigned short, _Float16>((_Float16)(float)(x))
template <typename T> static void atomicAdd(T* place, T x) { *place += x; }
template <typename T> static void atomicMax(T* place, T x) { if (x > *place) *place = x; }

static void (*kernel)();
static void *scheduler[5], *resume[256][5];
static char stacks[256][1 << 15];
static bool made[256], finished[256];

static __attribute__((noinline)) void jump(void** target) { __builtin_longjmp(target, 1); }
static void __syncthreads() { if (!__builtin_setjmp(resume[threadIdx.x])) jump(scheduler); }
static void serve() { for (;;) { kernel(); finished[threadIdx.x] = true; __syncthreads(); } }

// Run the current thread up to its next barrier.
static void advance() {
    if (__builtin_setjmp(scheduler)) return;
    if (made[threadIdx.x]) jump(resume[threadIdx.x]);
    static ucontext_t context;
    made[threadIdx.x] = true;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[threadIdx.x];
    context.uc_stack.ss_size = sizeof stacks[0];
    makecontext(&context, serve, 0);
    setcontext(&context);
}

// Blocks and threads go backwards, so that a kernel which relies on their order fails.
extern "C" void launch(void (*entry)(), const long long* given, int blocks, int threads, int has_barriers) {
    kernel = entry, words = given, gridDim.x = blocks, blockDim.x = threads;
    for (blockIdx.x = blocks; blockIdx.x--;) {
        int done = 0;
        while (!done) {
            for (threadIdx.x = threads; threadIdx.x--;) {
                finished[threadIdx.x] = !has_barriers;
                has_barriers ? advance() : entry();
                done += finished[threadIdx.x];
            }
        }
        if (done != threads) __builtin_trap();  // Some threads left while others wait at a barrier.
    }
}
