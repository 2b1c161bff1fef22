// The gradient of a convolution's weights, in `pieces` that `total` adds up.
// Places: x, dy, partial sums: [pieces][weights]. A piece is `count` steps of a kernel's walk.

// A warp's part of the gradient, for tiles of this many inputs and outputs, and its walk over the output's pixels
// in steps that are WIDTH wide. The walk goes down strips.
template <int WIDTH> struct Walk {
  Shape in, out;
  int ins, taps, inputs, outputs, steps, y, x, block;
  float *seen, *given, *partial;

  Walk(const Task& task, int warp, int tile_inputs, int tile_outputs) : in(task.op.in), out(task.op.out) {
    const Op& op = task.op;
    const int outs = out.channels / op.groups, strips = divided_up(out.width, WIDTH);
    ins = in.channels / op.groups, taps = op.kernel_height * op.kernel_width;
    const int input = tile_inputs * digit(warp, divided_up(ins, tile_inputs));
    const int output = tile_outputs * digit(warp, divided_up(outs, tile_outputs)), group = digit(warp, op.groups),
              piece = warp;
    inputs = min(tile_inputs, ins - input), outputs = min(tile_outputs, outs - output);
    seen = task.numbers(0) + 32LL * (group * ins + input) * in.pixels();
    given = task.numbers(1) + 32LL * (group * outs + output) * out.pixels();
    partial = task.numbers(2) + ((1LL * piece * out.channels + group * outs + output) * ins + input) * taps;
    int rest = piece * op.count;
    steps = min(op.count, op.blocks * strips * out.height - rest);
    y = digit(rest, out.height), x = WIDTH * digit(rest, strips), block = rest;
  }

  void advance() {
    if (++y == out.height) y = 0, x += WIDTH;
    if (x >= out.width) x = 0, block++;
  }

  bool has_input(int row, int column) const {
    return unsigned(row) < unsigned(in.height) && unsigned(column) < unsigned(in.width);
  }

  // The first channel's row at a pixel of the input, and at this step's first pixel of the output's gradient.
  float* input(int row, int column) const {
    return seen + 32LL * (block * in.channels * in.pixels() + row * in.width + column);
  }
  float* gradient() const { return given + 32LL * (block * out.channels * out.pixels() + y * out.width + x); }

  void store(int output, int input, int tap, float sum) const {
    if (output < outputs && input < inputs) partial[(output * ins + input) * taps + tap] = sum;
  }
};

// One tap of a window, and where it meets the input for a pixel of the output.
struct Tap {
  int index, down, across, stride_down, stride_across;

  Tap(const Op& op, int index) : index(index), stride_down(op.stride_down), stride_across(op.stride_across) {
    down = index / op.kernel_width - op.top, across = index % op.kernel_width - op.left;
  }

  int row(int y) const { return y * stride_down + down; }
  int column(int x) const { return x * stride_across + across; }
};

// A 3x3 kernel of stride 1, for one input and TILE outputs.
template <int TILE> inline void weight_gradient_3x3_tile(const Task& task, int warp) {
  Walk<4> walk(task, warp, 1, TILE);
  const int above = task.op.top, before = task.op.left;
  Lanes sums[TILE * 9] = {};
  for (; walk.steps > 0; walk.steps--, walk.advance()) {
    const int top = walk.y - above, left = walk.x - before;
    const Rows corner = Rows::at(walk.input(top, left)), given = Rows::at(walk.gradient());
    Lanes patch[18], dy[TILE][4];
    UNROLLED for (int i = 0; i < 18; i++) {
      patch[i] = walk.has_input(top + i / 6, left + i % 6) ? (corner + i / 6 * walk.in.width)[i % 6] : splat(0);
    }
    UNROLLED for (int c = 0; c < TILE; c++) {
      const Rows row = given + min(c, walk.outputs - 1) * walk.out.pixels();
      UNROLLED for (int i = 0; i < 4; i++) dy[c][i] = walk.x + i < walk.out.width ? row[i] : splat(0);
    }
    UNROLLED for (int c = 0; c < TILE; c++) {
      UNROLLED for (int i = 0; i < 4; i++) {
        UNROLLED for (int tap = 0; tap < 9; tap++) sums[9 * c + tap] += dy[c][i] * patch[tap / 3 * 6 + tap % 3 + i];
      }
    }
  }
  each_lane_sum(sums, [&](int index, float sum) { walk.store(index / 9, 0, index % 9, sum); });
}
KERNEL(weight_gradient_3x3, 3, weight_gradient_3x3_tile<8>)
KERNEL(weight_gradient_3x3_thin, 6, weight_gradient_3x3_tile<1>)

// Any window, for one tap, TILE inputs and TILE outputs.
template <int TILE> inline void weight_gradient_any(const Task& task, int warp) {
  const Tap tap(task.op, digit(warp, task.op.kernel_height * task.op.kernel_width));
  Walk<1> walk(task, warp, TILE, TILE);
  struct Read { Lanes x[TILE], dy[TILE]; };
  const auto read_next = [&](int) {
    const int row = tap.row(walk.y), column = tap.column(walk.x);
    const Rows seen = Rows::at(walk.input(row, column)), given = Rows::at(walk.gradient());
    Read read;
    UNROLLED for (int c = 0; c < TILE; c++) {
      read.x[c] = walk.has_input(row, column) && c < walk.inputs ? seen[c * walk.in.pixels()] : splat(0);
      read.dy[c] = c < walk.outputs ? given[c * walk.out.pixels()] : splat(0);
    }
    walk.advance();
    return read;
  };
  Lanes sums[TILE * TILE] = {};
  overlapped<(TILE > 1 ? 2 : 8)>(0, walk.steps, read_next, [&](int, const Read& read) {
    UNROLLED for (int i = 0; i < TILE * TILE; i++) sums[i] += read.dy[i / TILE] * read.x[i % TILE];
  });
  each_lane_sum(sums, [&](int index, float sum) { walk.store(index / TILE, index % TILE, tap.index, sum); });
}
KERNEL(weight_gradient, 3, weight_gradient_any<8>)
KERNEL(weight_gradient_thin, 8, weight_gradient_any<1>)

// On the matrix units: a 3x3 kernel of stride 1, for 8 inputs and 16 outputs.
inline void weight_gradient_3x3_tiles(const Task& task, int warp) {
  Walk<4> walk(task, warp, 8, 16);
  const int above = task.op.top, before = task.op.left, plane = walk.out.pixels();
  OuterProducts sums[9] = {};
  for (; walk.steps > 0; walk.steps--, walk.advance()) {
    const int top = walk.y - above, left = walk.x - before;
    TransposedTile dy[4][2];
    UNROLLED for (int i = 0; i < 8; i++) {
      const int channels = walk.x + i / 2 < walk.out.width ? walk.outputs - i % 2 * 8 : 0;
      dy[i / 2][i % 2] =
          TransposedTile::read(walk.gradient() + 256LL * (i % 2) * plane + 32 * (i / 2), plane, channels).rounded();
    }
    UNROLLED for (int row = 0; row < 3; row++) {
      TransposedTile x[6];
      UNROLLED for (int i = 0; i < 6; i++) {
        const int channels = walk.has_input(top + row, left + i) ? walk.inputs : 0;
        x[i] = TransposedTile::read(walk.input(top + row, left) + 32 * i, walk.in.pixels(), channels).rounded();
      }
      UNROLLED for (int i = 0; i < 12; i++) sums[3 * row + i % 3].add(dy[i / 3][0], dy[i / 3][1], x[i / 3 + i % 3]);
    }
  }
  UNROLLED for (int tap = 0; tap < 9; tap++)
    sums[tap].each([&](int output, int input, float sum) { walk.store(output, input, tap, sum); });
}
KERNEL(weight_gradient_3x3_tf32, 3, weight_gradient_3x3_tiles)

// Any window, for one tap, 32 inputs and 32 outputs.
inline void weight_gradient_any_tiles(const Task& task, int warp) {
  const Tap tap(task.op, digit(warp, task.op.kernel_height * task.op.kernel_width));
  Walk<1> walk(task, warp, 32, 32);
  OuterProducts sums[8] = {};
  for (; walk.steps > 0; walk.steps--, walk.advance()) {
    const int row = tap.row(walk.y), column = tap.column(walk.x);
    if (!walk.has_input(row, column)) continue;
    TransposedTile x[4], dy[4];
    const auto read = [](const float* start, int plane, int channels, int tile) {
      return TransposedTile::read(start + 256LL * tile * plane, plane, channels - 8 * tile).rounded();
    };
    UNROLLED for (int t = 0; t < 4; t++) {
      x[t] = read(walk.input(row, column), walk.in.pixels(), walk.inputs, t);
      dy[t] = read(walk.gradient(), walk.out.pixels(), walk.outputs, t);
    }
    UNROLLED for (int i = 0; i < 8; i++) sums[i].add(dy[i / 4 * 2], dy[i / 4 * 2 + 1], x[i % 4]);
  }
  UNROLLED for (int i = 0; i < 8; i++) {
    sums[i].each(
        [&](int output, int input, float sum) { walk.store(i / 4 * 16 + output, i % 4 * 8 + input, tap.index, sum); });
  }
}
KERNEL(weight_gradient_tf32, 4, weight_gradient_any_tiles)
