// `matrix_units.cu` for tests on a CPU. It does not round, so the kernels can be held to float32's results.

inline float to_tf32(float value) { return value; }

// Weights of [8 outputs][8 inputs].
struct Matrix {
  const float* of;
  static Matrix read(const float* start) { return {start}; }
};

// One pixel of 8 channels, which are `plane` rows apart. Those from `channels` on are 0, and are never touched in memory.
struct Tile {
  Lanes of[8];

  // One number for each channel.
  static Tile spread(const float* numbers, int channels) {
    Tile tile = {};
    for (int c = 0; c < min(channels, 8); c++) tile.of[c] += numbers[c];
    return tile;
  }

  static Tile read(const float* start, int plane, int channels) {
    Tile tile = {};
    for (int c = 0; c < min(channels, 8); c++) tile.of[c] = ((const Lanes*)start)[c * plane];
    return tile;
  }

  void write(float* start, int plane, int channels) const {
    for (int c = 0; c < min(channels, 8); c++) ((Lanes*)start)[c * plane] = of[c];
  }

  // A factor must be rounded first.
  Tile rounded() const { return *this; }

  void add(const Tile& x) {
    for (int c = 0; c < 8; c++) of[c] += x.of[c];
  }

  void add_product(const Matrix& weights, const Tile& x) {
    for (int i = 0; i < 64; i++) of[i / 8] += x.of[i % 8] * weights.of[i];
  }
};

// The same values, for products that sum over the examples.
typedef Tile TransposedTile;

// For each of 16 channels and each of 8 others, the sum over the examples of their product.
struct OuterProducts {
  float of[16][8];

  void add(const Tile& first, const Tile& second, const Tile& x) {
    for (int i = 0; i < 128; i++) {
      const Lanes products = (i < 64 ? first : second).of[i / 8 % 8] * x.of[i % 8];
      for (int lane = 0; lane < 32; lane++) of[i / 8][i % 8] += products[lane];
    }
  }

  // Hands `f` the two channels and their sum.
  template <class F> void each(F f) const {
    for (int i = 0; i < 128; i++) f(i / 8, i % 8, of[i / 8][i % 8]);
  }
};
