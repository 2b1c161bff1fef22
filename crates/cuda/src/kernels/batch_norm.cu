// BatchNorm, with the ReLU (if `mode` is set) and the pool of SIDE x SIDE that may follow it.
// Places: x, scales and shifts, [partial sums: [channels][2][pieces]], [each channel's offset and 1 / deviation],
// and then each kernel's own.

// Sums are taken around the channel's first value, which keeps a small variance beside a large mean.
inline float first_value(const Task& task, int channel) { return task.numbers(0)[32LL * channel * task.op.in.pixels()]; }

inline float* partial_sums(const Task& task, int channel) { return task.numbers(2) + 2 * channel * task.op.pieces; }

inline void store_sums(const Task& task, const Piece& piece, Lanes first, Lanes second) {
  const auto occupied = task.occupied(piece.block) > 0.f;
  const float sums[2] = {lane_sum(occupied ? first : splat(0)), lane_sum(occupied ? second : splat(0))};
  float* partial = partial_sums(task, piece.channel) + piece.number;
  const int pieces = task.op.pieces;
  once([&] { partial[0] = sums[0], partial[pieces] = sums[1]; });
}

inline void sum_moments(const Task& task, int warp) {
  const Piece piece(task.op, warp, task.op.in);
  const Rows x = task.rows(0) + piece.plane(task.op.in);
  const float origin = first_value(task, piece.channel);
  Lanes sum = splat(0), squares = splat(0);
  overlapped<16>(piece.begin, piece.end, [&](int at) { return x[at]; }, [&](int, Lanes value) {
    sum += value - origin, squares += (value - origin) * (value - origin);
  });
  store_sums(task, piece, sum, squares);
}
KERNEL(batch_moments, 8, sum_moments)

// A piece of one channel's output.
template <int SIDE> struct NormedPiece : Piece {
  static constexpr int AREA = SIDE * SIDE;
  Shape in;
  Rows x;
  int across;
  bool relu;
  // The mean is `origin + offset`, which one float would round too coarsely for a small variance.
  float scale, shift, origin, offset, precision;

  // The input's pixels under one output. At an odd edge a pixel stands for its missing neighbour.
  struct Square { int at[AREA]; Lanes x[AREA], dy; };

  NormedPiece(const Task& task, int warp) : Piece(task.op, warp, task.op.out), in(task.op.in) {
    x = task.rows(0) + plane(in), across = task.op.out.width, relu = task.op.mode;
    scale = task.numbers(1)[channel], shift = task.numbers(1)[in.channels + channel];
  }

  void recall(const Task& task) {
    origin = first_value(task, channel), offset = task.numbers(3)[2 * channel],
    precision = task.numbers(3)[2 * channel + 1];
  }

  Square read(int pixel) const {
    Square square;
    const int top = pixel / across * SIDE, left = pixel % across * SIDE;
    UNROLLED for (int i = 0; i < AREA; i++) {
      square.at[i] =
          SIDE == 1 ? pixel : min(top + i / SIDE, in.height - 1) * in.width + min(left + i % SIDE, in.width - 1);
      square.x[i] = x[square.at[i]];
    }
    return square;
  }

  Lanes standardised(Lanes value) const { return (value - origin - offset) * precision; }

  // Before the ReLU. `chosen` is the first place in the square that has it.
  Lanes largest(const Square& square, Lanes& chosen) const {
    Lanes best = standardised(square.x[0]) * scale + shift;
    chosen = splat(0);
    UNROLLED for (int i = 1; i < AREA; i++) {
      const Lanes value = standardised(square.x[i]) * scale + shift;
      const auto wins = value > best || value != value;
      chosen = wins ? splat(i) : chosen, best = wins ? value : best;
    }
    return best;
  }

  // The gradient that gets through the ReLU to the `chosen` place.
  Lanes passed(const Square& square, Lanes& chosen) const {
    const Lanes best = largest(square, chosen);
    return relu ? (best > 0.f ? square.dy : splat(0)) : square.dy;
  }
};

// y, running statistics. With partial sums it trains. Numbers: epsilon, momentum.
template <int SIDE> inline void normalise_channel(const Task& task, int warp) {
  const Op& op = task.op;
  NormedPiece<SIDE> piece(task, warp);
  float* running = task.numbers(5) + piece.channel;
  if (task.has(2)) {
    const float count = float(task.examples()) * op.in.pixels(), momentum = op.numbers[1];
    const float* partial = partial_sums(task, piece.channel);
    const float offset = sum_of(partial, op.pieces) / count;
    const float spread = sum_of(partial + op.pieces, op.pieces) / count - offset * offset;
    const float variance = spread < 0 ? 0 : spread;
    piece.origin = first_value(task, piece.channel), piece.offset = offset,
    piece.precision = 1 / sqrtf(variance + op.numbers[0]);
    if (piece.number == 0) once([&] {
      task.numbers(3)[2 * piece.channel] = offset, task.numbers(3)[2 * piece.channel + 1] = piece.precision;
      if (momentum == 0) return;
      running[0] += momentum * (piece.origin + offset - running[0]);
      running[op.in.channels] += momentum * (variance * count / fmaxf(count - 1, 1) - running[op.in.channels]);
    });
  } else {
    piece.origin = running[0], piece.offset = 0, piece.precision = 1 / sqrtf(running[op.in.channels] + op.numbers[0]);
  }
  const Rows y = task.rows(4) + piece.plane(op.out);
  const auto read = [&](int pixel) { return piece.read(pixel); };
  overlapped<16 / SIDE / SIDE>(piece.begin, piece.end, read, [&](int pixel, const auto& square) {
    Lanes chosen;
    const Lanes best = piece.largest(square, chosen);
    y[pixel] = piece.relu ? rectified(best) : best;
  });
}
KERNEL(batch_norm, 8, normalise_channel<1>)
KERNEL(batch_norm_pool, 8, normalise_channel<2>)

// Hands `use` each of the piece's squares with its gradient, which is at place 4.
template <int SIDE, class Use> inline void each_square(const Task& task, const NormedPiece<SIDE>& piece, Use use) {
  const Rows dy = task.rows(4) + piece.plane(task.op.out);
  const auto read = [&](int pixel) {
    auto square = piece.read(pixel);
    square.dy = dy[pixel];
    return square;
  };
  overlapped<8 / SIDE>(piece.begin, piece.end, read, [&](int, const auto& square) { use(square); });
}

// dy.
template <int SIDE> inline void sum_gradients(const Task& task, int warp) {
  NormedPiece<SIDE> piece(task, warp);
  piece.recall(task);
  Lanes of_scale = splat(0), of_shift = splat(0);
  each_square(task, piece, [&](const auto& square) {
    Lanes chosen, x = square.x[0];
    const Lanes gradient = piece.passed(square, chosen);
    UNROLLED for (int i = 1; i < SIDE * SIDE; i++) x = chosen == float(i) ? square.x[i] : x;
    of_scale += gradient * piece.standardised(x), of_shift += gradient;
  });
  store_sums(task, piece, of_scale, of_shift);
}
KERNEL(batch_norm_sums, 8, sum_gradients<1>)
KERNEL(batch_norm_pool_sums, 8, sum_gradients<2>)

// dy, [dx], [gradient of the scales and shifts].
template <int SIDE> inline void differentiate_channel(const Task& task, int warp) {
  const Op& op = task.op;
  NormedPiece<SIDE> piece(task, warp);
  piece.recall(task);
  const float* partial = partial_sums(task, piece.channel);
  const float of_scale = sum_of(partial, op.pieces), of_shift = sum_of(partial + op.pieces, op.pieces);
  if (piece.number == 0 && task.has(6)) once([&] {
    task.numbers(6)[piece.channel] = of_scale, task.numbers(6)[op.in.channels + piece.channel] = of_shift;
  });
  if (!task.has(5)) return;
  const Rows dx = task.rows(5) + piece.plane(op.in);
  const float count = float(task.examples()) * op.in.pixels(), tilt = of_scale / count, level = of_shift / count;
  const Lanes factor = task.occupied(piece.block) * (piece.scale * piece.precision);
  each_square(task, piece, [&](const auto& square) {
    Lanes chosen;
    const Lanes gradient = piece.passed(square, chosen);
    // Backwards, so that a pixel that stands for a neighbour is last written as itself.
    UNROLLED for (int i = SIDE * SIDE - 1; i >= 0; i--) {
      dx[square.at[i]] =
          factor * ((chosen == float(i) ? gradient : splat(0)) - level - piece.standardised(square.x[i]) * tilt);
    }
  });
}
KERNEL(batch_norm_backward, 8, differentiate_channel<1>)
KERNEL(batch_norm_pool_backward, 6, differentiate_channel<2>)
