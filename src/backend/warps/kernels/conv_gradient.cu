// The gradient of a convolution's weights, in `pieces` that `total` adds up.
// Places: x, dy, partial sums: [pieces][weights]. A piece is `count` steps of a kernel's walk.

// A 3x3 kernel of stride 1, for one input and TILE outputs. It walks down strips that are 4 pixels wide.
template <int TILE> inline void correlate_squares(const Task& task, int warp) {
  const Op& op = task.op;
  const Shape in = op.in, out = op.out;
  const int ins = in.channels / op.groups, outs = out.channels / op.groups, strips = divided_up(out.width, 4);
  const int input = digit(warp, ins), output = TILE * digit(warp, divided_up(outs, TILE));
  const int group = digit(warp, op.groups), piece = warp, channels = min(TILE, outs - output);
  const int above = op.top, before = op.left;
  const Rows x = task.rows(0) + (group * ins + input) * in.pixels();
  const Rows dy = task.rows(1) + (group * outs + output) * out.pixels();
  int rest = piece * op.count;
  int steps = min(op.count, op.blocks * strips * out.height - rest);
  int y = digit(rest, out.height), strip = digit(rest, strips), block = rest;
  Lanes sums[TILE * 9] = {};
  for (; steps > 0; steps--) {
    const int top = y - above, left = 4 * strip - before;
    const Rows corner = x + (block * in.channels * in.pixels() + top * in.width + left);
    const Rows given = dy + (block * out.channels * out.pixels() + y * out.width + 4 * strip);
    Lanes patch[18], slopes[TILE][4];
    UNROLLED for (int i = 0; i < 18; i++) {
      const bool inside = unsigned(top + i / 6) < unsigned(in.height) && unsigned(left + i % 6) < unsigned(in.width);
      patch[i] = inside ? (corner + i / 6 * in.width)[i % 6] : splat(0);
    }
    UNROLLED for (int c = 0; c < TILE; c++) {
      const Rows row = given + min(c, channels - 1) * out.pixels();
      UNROLLED for (int i = 0; i < 4; i++) slopes[c][i] = 4 * strip + i < out.width ? row[i] : splat(0);
    }
    UNROLLED for (int c = 0; c < TILE; c++) {
      UNROLLED for (int i = 0; i < 4; i++) {
        UNROLLED for (int tap = 0; tap < 9; tap++) sums[9 * c + tap] += slopes[c][i] * patch[tap / 3 * 6 + tap % 3 + i];
      }
    }
    if (++y == out.height) y = 0, strip++;
    if (strip == strips) strip = 0, block++;
  }
  float* partial = task.numbers(2) + ((1LL * piece * out.channels + group * outs + output) * ins + input) * 9;
  each_lane_sum(sums, [&](int index, float sum) {
    if (index / 9 < channels) partial[index / 9 * ins * 9 + index % 9] = sum;
  });
}
KERNEL(correlate_3x3, 3, correlate_squares<8>)
KERNEL(correlate_3x3_thin, 6, correlate_squares<1>)

// Any window, for one tap, TILE inputs and TILE outputs. It walks over the output's pixels.
template <int TILE> inline void correlate_any(const Task& task, int warp) {
  const Op& op = task.op;
  const Shape in = op.in, out = op.out;
  const int ins = in.channels / op.groups, outs = out.channels / op.groups, taps = op.kernel_height * op.kernel_width;
  const int tap = digit(warp, taps), input = TILE * digit(warp, divided_up(ins, TILE));
  const int output = TILE * digit(warp, divided_up(outs, TILE)), group = digit(warp, op.groups), piece = warp;
  const int inputs = min(TILE, ins - input), outputs = min(TILE, outs - output);
  const int down = tap / op.kernel_width - op.top, across = tap % op.kernel_width - op.left;
  const int stride_down = op.stride_down, stride_across = op.stride_across;
  const Rows x = task.rows(0) + (group * ins + input) * in.pixels();
  const Rows dy = task.rows(1) + (group * outs + output) * out.pixels();
  int rest = piece * op.count;
  const int steps = min(op.count, op.blocks * out.pixels() - rest);
  int column = digit(rest, out.width), row = digit(rest, out.height), block = rest;
  struct Read { Lanes x[TILE], dy[TILE]; };
  const auto read_next = [&](int) {
    const int from_y = row * stride_down + down, from_x = column * stride_across + across;
    const bool inside = unsigned(from_y) < unsigned(in.height) && unsigned(from_x) < unsigned(in.width);
    const Rows seen = x + (block * in.channels * in.pixels() + from_y * in.width + from_x);
    const Rows given = dy + (block * out.channels * out.pixels() + row * out.width + column);
    Read read;
    UNROLLED for (int c = 0; c < TILE; c++) {
      read.x[c] = inside && c < inputs ? seen[c * in.pixels()] : splat(0);
      read.dy[c] = c < outputs ? given[c * out.pixels()] : splat(0);
    }
    if (++column == out.width) column = 0, row++;
    if (row == out.height) row = 0, block++;
    return read;
  };
  Lanes sums[TILE * TILE] = {};
  overlapped<(TILE > 1 ? 2 : 8)>(0, steps, read_next, [&](int, const Read& read) {
    UNROLLED for (int i = 0; i < TILE * TILE; i++) sums[i] += read.dy[i / TILE] * read.x[i % TILE];
  });
  float* partial = task.numbers(2) + ((1LL * piece * out.channels + group * outs + output) * ins + input) * taps + tap;
  each_lane_sum(sums, [&](int index, float sum) {
    if (index / TILE < outputs && index % TILE < inputs) partial[(index / TILE * ins + index % TILE) * taps] = sum;
  });
}
KERNEL(correlate, 3, correlate_any<8>)
KERNEL(correlate_thin, 8, correlate_any<1>)
