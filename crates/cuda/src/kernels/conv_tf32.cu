// Convolutions on the matrix units, with the places of `conv.cu`. A warp has TILES times 8 channels.

template <int TILES, int N>
inline void store_tiles(const Task& task, const Spot& spot, Tile (&sums)[TILES][N], const int (&pixels)[N]) {
  const int plane = task.op.out.pixels();
  UNROLLED for (int t = 0; t < TILES; t++) {
    const auto channels = [&](int i) { return pixels[i] < 0 ? 0 : spot.channels - 8 * t; };
    const auto at = [&](int place, int i) {
      return task.numbers(place) + 32LL * (spot.first_row + 8 * t * plane + pixels[i]);
    };
    if (task.has(3)) {
      const Tile bias = Tile::spread(task.numbers(3) + spot.channel + 8 * t, spot.channels - 8 * t);
      UNROLLED for (int i = 0; i < N; i++) sums[t][i].add(bias);
    }
    if (task.has(4)) {
      UNROLLED for (int i = 0; i < N; i++) sums[t][i].add(Tile::read(at(4, i), plane, channels(i)));
    }
    float* y = task.numbers(1) + 32LL * (spot.first_row + 8 * t * plane);
    UNROLLED for (int i = 0; i < N; i++) sums[t][i].write(y + 32LL * pixels[i], plane, channels(i));
  }
}

template <int TILES> inline void convolve_3x3_tiles(const Task& task, int warp) {
  const Shape in = task.op.in;
  const Spot spot(task.op, warp, Window3x3::count(task.op.out), 8 * TILES, 8);
  const Window3x3 window(task.op, spot.spot);
  const float* corner = task.numbers(0) + 32LL * (spot.first_input_row + window.corner);
  const float* weights = task.numbers(2) + spot.first_weight;
  Tile sums[TILES][8] = {};
  for (int left = spot.ins; left > 0; left -= 8, corner += 256LL * in.pixels(), weights += 9 * 64 * TILES) {
    UNROLLED for (int row = 0; row < 4; row++) {
      Tile x[6];
      UNROLLED for (int i = 0; i < 6; i++) {
        x[i] = Tile::read(corner + 32 * row * in.width + 32 * i, in.pixels(),
                          window.inside >> (6 * row + i) & 1 ? left : 0);
      }
      UNROLLED for (int i = 0; i < 6; i++) x[i] = x[i].rounded();
      UNROLLED for (int y = 0; y < 2; y++) {
        if (row < y || row > y + 2) continue;
        UNROLLED for (int tap = 0; tap < 3 * TILES; tap++) {
          const Matrix matrix = Matrix::read(weights + 64 * (3 * TILES * (row - y) + tap));
          UNROLLED for (int i = 0; i < 4; i++) sums[tap % TILES][4 * y + i].add_product(matrix, x[i + tap / TILES]);
        }
      }
    }
  }
  store_tiles(task, spot, sums, window.pixels);
}
KERNEL(convolve_3x3_tf32, 3, convolve_3x3_tiles<1>)
KERNEL(convolve_3x3_tf32_wide, 2, convolve_3x3_tiles<2>)

template <int TILES, int N> inline void convolve_any_tiles(const Task& task, int warp) {
  const Op& op = task.op;
  const Spot spot(op, warp, Windows<N>::count(op.out), 8 * TILES, 8);
  const Windows<N> windows(op, spot.spot);
  const int taps = op.kernel_height * op.kernel_width, plane = op.in.pixels();
  const float *x = task.numbers(0) + 32LL * spot.first_input_row, *weights = task.numbers(2) + spot.first_weight;
  Tile sums[TILES][N] = {};
  for (int tap = 0; tap < taps; tap++) {
    int from[N];
    if (!windows.see(op, tap, from)) continue;
    struct Read { Tile x[N]; Matrix matrices[TILES]; };
    const auto read = [&](int run) {
      Read read;
      UNROLLED for (int i = 0; i < N; i++) {
        read.x[i] = Tile::read(x + 32LL * (8 * run * plane + from[i]), plane, from[i] < 0 ? 0 : spot.ins - 8 * run);
      }
      UNROLLED for (int t = 0; t < TILES; t++)
        read.matrices[t] = Matrix::read(weights + 64 * ((run * taps + tap) * TILES + t));
      return read;
    };
    overlapped<2>(0, divided_up(spot.ins, 8), read, [&](int, const Read& read) {
      UNROLLED for (int i = 0; i < N; i++) {
        const Tile seen = read.x[i].rounded();
        UNROLLED for (int t = 0; t < TILES; t++) sums[t][i].add_product(read.matrices[t], seen);
      }
    });
  }
  store_tiles(task, spot, sums, windows.pixels);
}
KERNEL(convolve_tf32, 4, convolve_any_tiles<2, 2>)
KERNEL(convolve_tf32_wide, 3, convolve_any_tiles<4, 2>)
