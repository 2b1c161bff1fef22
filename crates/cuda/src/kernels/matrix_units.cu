// The matrix units of a GPU, which multiply in TF32 and add in float32. `emulated_matrix_units.cpp` says what each
// of these computes. The order of a product's examples and inputs is free, so each lane takes neighbours, and
// reads them 16 bytes at a time.

// The units cut a factor to 11 bits. This much more makes that unbiased, in one instruction where rounding takes three.
inline float to_tf32(float value) { return value * 1.000352f; }

#if __CUDA_ARCH__ >= 800
// A matrix of 16x8, times one of 8x8.
inline void mma(float& c0, float& c1, float& c2, float& c3, float a0, float a1, float a2, float a3, float b0, float b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3)
      : "r"(__float_as_uint(a0)), "r"(__float_as_uint(a1)), "r"(__float_as_uint(a2)), "r"(__float_as_uint(a3)),
        "r"(__float_as_uint(b0)), "r"(__float_as_uint(b1)));
}
#else
// Older cards have none, and are given no op that needs them.
template <class... Values> inline void mma(Values...) { __trap(); }
#endif

inline float4 to_tf32(float4 v) { return {to_tf32(v.x), to_tf32(v.y), to_tf32(v.z), to_tf32(v.w)}; }

inline float4 read_if(bool is_there, const float* at) { return is_there ? *(const float4*)at : float4{}; }

inline int quad() { return own_lane() / 4; }
inline int in_quad() { return own_lane() % 4; }

struct Matrix {
  float2 own;
  static Matrix read(const float* start) { return {((const float2*)start)[own_lane()]}; }
};

// A lane has 4 examples of 2 channels.
struct Tile {
  float4 even, odd;

  static Tile spread(const float* numbers, int channels) {
    const int at = 2 * in_quad();
    const float a = at < channels ? numbers[at] : 0, b = at + 1 < channels ? numbers[at + 1] : 0;
    return {{a, a, a, a}, {b, b, b, b}};
  }

  static Tile read(const float* start, int plane, int channels) {
    const float* own = start + (64LL * in_quad() * plane + 4 * quad());
    return {read_if(2 * in_quad() < channels, own), read_if(2 * in_quad() + 1 < channels, own + 32LL * plane)};
  }

  void write(float* start, int plane, int channels) const {
    float* own = start + (64LL * in_quad() * plane + 4 * quad());
    if (2 * in_quad() < channels) *(float4*)own = even;
    if (2 * in_quad() + 1 < channels) *(float4*)(own + 32LL * plane) = odd;
  }

  Tile rounded() const { return {to_tf32(even), to_tf32(odd)}; }

  void add(const Tile& x) {
    even.x += x.even.x, even.y += x.even.y, even.z += x.even.z, even.w += x.even.w;
    odd.x += x.odd.x, odd.y += x.odd.y, odd.z += x.odd.z, odd.w += x.odd.w;
  }

  void add_product(const Matrix& weights, const Tile& x) {
    mma(even.x, odd.x, even.y, odd.y, x.even.x, x.even.y, x.odd.x, x.odd.y, weights.own.x, weights.own.y);
    mma(even.z, odd.z, even.w, odd.w, x.even.z, x.even.w, x.odd.z, x.odd.w, weights.own.x, weights.own.y);
  }
};

// A lane has 8 examples of 1 channel.
struct TransposedTile {
  float4 low, high;

  static TransposedTile read(const float* start, int plane, int channels) {
    const float* own = start + (32LL * quad() * plane + 4 * in_quad());
    return {read_if(quad() < channels, own), read_if(quad() < channels, own + 16)};
  }

  TransposedTile rounded() const { return {to_tf32(low), to_tf32(high)}; }
};

struct OuterProducts {
  float own[4];

  void add(const TransposedTile& first, const TransposedTile& second, const TransposedTile& x) {
    const auto add_four = [&](float4 a, float4 b, float4 x) {
      mma(own[0], own[1], own[2], own[3], a.x, b.x, a.y, b.y, x.x, x.y);
      mma(own[0], own[1], own[2], own[3], a.z, b.z, a.w, b.w, x.z, x.w);
    };
    add_four(first.low, second.low, x.low), add_four(first.high, second.high, x.high);
  }

  template <class F> void each(F f) const {
    UNROLLED for (int i = 0; i < 4; i++) f(quad() + i / 2 * 8, 2 * in_quad() + i % 2, own[i]);
  }
};
