// Layers that treat each value alone, and sums over a channel.

// A warp's 32 of the tensor's `count` rows.
template <int N, class Read, class Use> inline void each_row(const Task& task, int warp, Read read, Use use) {
  overlapped<N>(32 * warp, min(32 * warp + 32, task.op.count), read, use);
}

// x, y, [prior], [factor]: x times the first number, or else the factor; with `mode`, its tanh.
inline void scale_rows(const Task& task, int warp) {
  const float given = task.has(3) ? *task.numbers(3) : task.op.numbers[0], factor = task.op.mode ? tanhf(given) : given;
  const Rows x = task.rows(0), y = task.rows(1);
  const Optional prior(task, 2, 0);
  each_row<8>(task, warp, [&](int at) { return Pair{x[at], prior[at]}; }, [&](int at, const Pair& pair) {
    y[at] = pair.first * factor + pair.second;
  });
}
KERNEL(scale, 8, scale_rows)

enum Activation { RELU, LEAKY_RELU, CLIP, GELU, SIGMOID, TANH };

// Hands `run` the activation that `mode` names, and the gradient of its input given that of its output.
template <class Run> inline void with_activation(const Op& op, Run run) {
  const float a = op.numbers[0], b = op.numbers[1];
  const auto normal = [](float x) { return 0.5f + 0.5f * erff(x * 0.70710678f); };
  const auto logistic = [](float x) { return 1 / (1 + expf(-x)); };
  switch (op.mode) {
    case RELU:
      return run([](int, float x) { return x < 0 ? 0 : x; }, [](int, float x, float dy) { return x > 0 ? dy : 0; });
    case LEAKY_RELU:
      return run([=](int, float x) { return x > 0 ? x : a * x; },
                 [=](int, float x, float dy) { return x > 0 ? dy : a * dy; });
    case CLIP:
      return run([=](int, float x) { return x < a ? a : x > b ? b : x; },
                 [=](int, float x, float dy) { return x >= a && x <= b ? dy : 0; });
    case GELU:
      return run([=](int, float x) { return x * normal(x); },
                 [=](int, float x, float dy) { return dy * (normal(x) + 0.39894228f * x * expf(-0.5f * x * x)); });
    case SIGMOID:
      return run([=](int, float x) { return logistic(x); },
                 [=](int, float x, float dy) { return dy * logistic(x) * (1 - logistic(x)); });
    case TANH:
      return run([](int, float x) { return tanhf(x); },
                 [](int, float x, float dy) { return dy * (1 - tanhf(x) * tanhf(x)); });
  }
}

// x, y.
inline void activate_rows(const Task& task, int warp) {
  const Rows x = task.rows(0), y = task.rows(1);
  with_activation(task.op, [&](auto function, auto) {
    each_row<8>(
        task, warp, [&](int at) { return x[at]; }, [&](int at, Lanes value) { y[at] = by_lane(function, value); });
  });
}
KERNEL(activate, 8, activate_rows)

// x, dx, [prior], dy.
inline void differentiate_rows(const Task& task, int warp) {
  const Rows x = task.rows(0), dx = task.rows(1), dy = task.rows(3);
  const Optional prior(task, 2, 0);
  with_activation(task.op, [&](auto, auto gradient) {
    each_row<4>(task, warp, [&](int at) { return Triple{x[at], dy[at], prior[at]}; }, [&](int at, const Triple& read) {
      dx[at] = by_lane(gradient, read.first, read.second) + read.third;
    });
  });
}
KERNEL(activate_backward, 8, differentiate_rows)

// [a], y, [prior], [b], [a scale for each channel], [a shift for each]: the first number times a b.
// The shape of b is `out`, and it is spread over that of a.
inline void multiply_piece(const Task& task, int warp) {
  const Op& op = task.op;
  const Piece piece(op, warp, op.in);
  const int plane = piece.plane(op.in), step = op.out.pixels() > 1;
  const int plane_of_b = (piece.block * op.out.channels + (op.out.channels > 1 ? piece.channel : 0)) * op.out.pixels();
  const Optional a(task, 0, plane, 1), prior(task, 2, plane), b(task, 3, plane_of_b, 1);
  const float scale = op.numbers[0] * (task.has(4) ? task.numbers(4)[piece.channel] : 1);
  const float shift = task.has(5) ? task.numbers(5)[piece.channel] : 0;
  const Rows y = task.rows(1) + plane;
  const auto read = [&](int at) { return Triple{a[at], b[at * step], prior[at]}; };
  overlapped<8>(piece.begin, piece.end, read, [&](int at, const Triple& read) {
    y[at] = read.first * read.second * scale + shift + read.third;
  });
}
KERNEL(multiply, 8, multiply_piece)

// As `dropout::mix`.
inline unsigned mixed(unsigned value) {
  UNROLLED for (int round = 0; round < 2; round++) value = (value ^ value >> 16) * 0x045d9f3bu;
  return value ^ value >> 16;
}

// x, y, header. `mode` is the node, `count` the threshold, and the first number scales what is kept.
inline void drop_piece(const Task& task, int warp) {
  const Op& op = task.op;
  const Shape shape = op.in;
  const Piece piece(op, warp, shape);
  const Rows x = task.rows(0) + piece.plane(shape), y = task.rows(1) + piece.plane(shape);
  const unsigned of_batch = mixed(mixed(((const Header*)task.numbers(2))->noise) ^ task.clock->batch);
  const unsigned key = mixed(mixed(of_batch) ^ op.mode), threshold = op.count;
  const float scale = op.numbers[0];
  overlapped<8>(piece.begin, piece.end, [&](int at) { return x[at]; }, [&](int at, Lanes value) {
    y[at] = value * by_lane([&](int lane) {
      const unsigned index = ((32u * piece.block + lane) * shape.pixels() + at) * shape.channels + piece.channel;
      return mixed(key + index) >= threshold ? scale : 0;
    });
  });
}
KERNEL(dropout, 8, drop_piece)

// a, partial sums: [pieces][channels], [b], [t]: the sum of a b, times the derivative of tanh at t.
// With `mode`, the count of values that are not 0.
inline void sum_piece(const Task& task, int warp) {
  const Op& op = task.op;
  const Piece piece(op, warp, op.in);
  const Rows a = task.rows(0) + piece.plane(op.in);
  const Optional b(task, 2, piece.plane(op.in), 1);
  const bool counts = op.mode;
  Lanes sum = splat(0);
  overlapped<8>(piece.begin, piece.end, [&](int at) { return Pair{a[at], b[at]}; }, [&](int, const Pair& pair) {
    sum += counts ? (pair.first != 0.f ? splat(1) : splat(0)) : pair.first * pair.second;
  });
  const float squashed = task.has(3) ? tanhf(*task.numbers(3)) : 0, total = lane_sum(sum) * (1 - squashed * squashed);
  once([&] { task.numbers(1)[piece.number * op.in.channels + piece.channel] = total; });
}
KERNEL(channel_sums, 8, sum_piece)
