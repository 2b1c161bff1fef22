// `warp.cu` for tests on a CPU: a warp is a vector of 32 numbers, and warps run one after another.

#include <math.h>

typedef float Lanes __attribute__((vector_size(128), aligned(4), may_alias));

#define UNROLLED

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a < b ? b : a; }

struct Rows {
  Lanes* start;
  static Rows at(float* start) { return {(Lanes*)start}; }
  Lanes& operator[](int row) const { return start[row]; }
  Rows operator+(int rows) const { return {start + rows}; }
};

template <class F, class... Values> inline Lanes by_lane(F f, Values... values) {
  Lanes result;
  for (int lane = 0; lane < 32; lane++) result[lane] = f(lane, values[lane]...);
  return result;
}

template <class F, class... Values> inline void each_lane(F f, Values... values) {
  for (int lane = 0; lane < 32; lane++) f(lane, values[lane]...);
}

inline Lanes exchanged(Lanes value, int bit) {
  return by_lane([&](int lane) { return value[lane ^ bit]; });
}

inline float shared_by_all(Lanes value) { return value[0]; }

// Items and warps run backwards, as nothing may depend on their order.
#define KERNEL(name, blocks, ...)                                                                   \
  extern "C" void name(float* memory, const unsigned* data, unsigned long long clock,               \
                       unsigned long long items, unsigned count) {                                  \
    while (count--) {                                                                               \
      const Task task = Task::of(memory, data, clock, items, count);                                \
      for (int warp = task.op.warps; warp--;) __VA_ARGS__(task, warp);                              \
    }                                                                                               \
  }
