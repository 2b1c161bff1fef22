// A warp on a GPU. Each of its 32 lanes holds one example, and all of them take the same branches.
// The other files use only what is here, so tests can run them on a CPU with `emulated_warp.cpp`.

typedef float Lanes;

#define UNROLLED _Pragma("unroll")

inline int own_lane() { return threadIdx.x % 32; }

// Rows of 32 numbers, one for each lane.
struct Rows {
  float* own;
  static Rows at(float* start) { return {start + own_lane()}; }
  Lanes& operator[](int row) const { return own[32LL * row]; }
  Rows operator+(int rows) const { return {own + 32LL * rows}; }
};

// `f` of each lane's values.
template <class F, class... Values> inline Lanes by_lane(F f, Values... values) { return f(own_lane(), values...); }

// Calls `f` with each lane's number and values.
template <class F, class... Values> inline void each_lane(F f, Values... values) { f(own_lane(), values...); }

// The value of the lane whose number differs in `bit`.
inline Lanes exchanged(Lanes value, int bit) { return __shfl_xor_sync(~0u, value, bit); }

// A value that is the same in every lane.
inline float shared_by_all(Lanes value) { return value; }

// A block is 4 warps, a row of the grid is an item, and `blocks` of them must fit a multiprocessor.
#define KERNEL(name, blocks, ...)                                                                        \
  extern "C" __global__ void __launch_bounds__(128, blocks)                                              \
      name(float* memory, const unsigned* data, unsigned long long clock, unsigned long long items) {    \
    const Task task = Task::of(memory, data, clock, items, blockIdx.y);                                  \
    const int first = 4 * blockIdx.x + __shfl_sync(~0u, threadIdx.x / 32, 0);                            \
    for (int warp = first; warp < task.op.warps; warp += 4 * gridDim.x) __VA_ARGS__(task, warp);         \
  }
