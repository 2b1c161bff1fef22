// What is computed along the lines of one example: GroupNorm, LayerNorm and sums.
// A line is a channel's pixels or, with ACROSS_CHANNELS, a pixel's channels. A warp has one.

enum LineMode { THEN_RELU = 1, ACROSS_CHANNELS = 2 };

struct Line {
  int lines, length, stride, number, block, first;

  Line(const Op& op, int warp) {
    const bool across = op.mode & ACROSS_CHANNELS;
    lines = across ? op.in.pixels() : op.in.channels;
    length = across ? op.in.channels : op.in.pixels();
    stride = across ? lines : 1;
    number = warp % lines, block = warp / lines;
    first = block * lines * length + (across ? number : number * length);
  }
};

// a, [b], a row for each line, [prior]: the first number times the sum of a b.
inline void sum_line(const Task& task, int warp) {
  const Line line(task.op, warp);
  const Rows a = task.rows(0) + line.first;
  const Optional b(task, 1, line.first, 1);
  Lanes sum = splat(0);
  const auto read = [&](int at) { return Pair{a[at * line.stride], b[at * line.stride]}; };
  overlapped<8>(0, line.length, read, [&](int, const Pair& pair) { sum += pair.first * pair.second; });
  task.rows(2)[warp] = sum * task.op.numbers[0] + Optional(task, 3, 0)[warp];
}
KERNEL(line_sums, 8, sum_line)

// The norms treat the lines of a group as one. Places: x, [scales and shifts], two sums for each line,
// each group's mean and 1 / deviation, and then each kernel's own.
struct NormedLine : Line {
  Rows x, sums, saved;
  int members;
  bool relu;
  float scale = 1, shift = 0;
  Lanes mean, precision;

  NormedLine(const Task& task, int warp) : Line(task.op, warp) {
    members = lines / task.op.groups, relu = task.op.mode & THEN_RELU;
    x = task.rows(0) + first;
    sums = task.rows(2) + 2 * (warp - warp % members), saved = task.rows(3) + 2 * (warp / members);
    if (task.has(1)) scale = task.numbers(1)[number], shift = task.numbers(1)[lines + number];
  }

  Lanes standardised(Lanes value) const { return (value - mean) * precision; }

  Lanes passed(Lanes value, Lanes dy) const {
    return relu ? (standardised(value) * scale + shift > 0.f ? dy : splat(0)) : dy;
  }

  template <class Use> void each_member(Use use) const {
    overlapped<8>(0, members, [&](int at) { return Pair{sums[2 * at], sums[2 * at + 1]}; }, use);
  }
};

// The sums are a line's mean, and its squares around that.
inline void measure_line(const Task& task, int warp) {
  const NormedLine line(task, warp);
  const Lanes origin = line.x[0];
  Lanes sum = splat(0), squares = splat(0);
  overlapped<16>(0, line.length, [&](int at) { return line.x[at * line.stride]; }, [&](int, Lanes value) {
    sum += value - origin, squares += (value - origin) * (value - origin);
  });
  const Lanes offset = sum / float(line.length);
  task.rows(2)[2 * warp] = origin + offset, task.rows(2)[2 * warp + 1] = rectified(squares - sum * offset);
}
KERNEL(line_moments, 8, measure_line)

// y. The first number is epsilon.
inline void normalise_line(const Task& task, int warp) {
  NormedLine line(task, warp);
  const float epsilon = task.op.numbers[0];
  Lanes sum = splat(0), squares = splat(0);
  line.each_member([&](int, const Pair& moments) { sum += moments.first; });
  line.mean = sum / float(line.members);
  line.each_member([&](int, const Pair& moments) {
    squares += moments.second + (moments.first - line.mean) * (moments.first - line.mean) * float(line.length);
  });
  const Lanes variance = squares / (float(line.members) * line.length);
  line.precision = by_lane([&](int, float value) { return 1 / sqrtf(value + epsilon); }, variance);
  if (warp % line.members == 0) line.saved[0] = line.mean, line.saved[1] = line.precision;
  const Rows y = task.rows(4) + line.first;
  overlapped<16>(0, line.length, [&](int at) { return line.x[at * line.stride]; }, [&](int at, Lanes value) {
    const Lanes result = line.standardised(value) * line.scale + line.shift;
    y[at * line.stride] = line.relu ? rectified(result) : result;
  });
}
KERNEL(line_norm, 8, normalise_line)

// dy, [partial gradients of the scales and shifts: [blocks][2][lines]].
inline void sum_line_gradients(const Task& task, int warp) {
  NormedLine line(task, warp);
  line.mean = line.saved[0], line.precision = line.saved[1];
  const Rows dy = task.rows(4) + line.first;
  Lanes of_scale = splat(0), of_shift = splat(0);
  const auto read = [&](int at) { return Pair{line.x[at * line.stride], dy[at * line.stride]}; };
  overlapped<8>(0, line.length, read, [&](int, const Pair& pair) {
    const Lanes gradient = line.passed(pair.first, pair.second);
    of_scale += gradient * line.standardised(pair.first), of_shift += gradient;
  });
  task.rows(2)[2 * warp] = of_scale * line.scale, task.rows(2)[2 * warp + 1] = of_shift * line.scale;
  if (!task.has(5)) return;
  const float sums[2] = {lane_sum(of_scale), lane_sum(of_shift)};
  float* partial = task.numbers(5) + 2 * line.block * line.lines + line.number;
  once([&] { partial[0] = sums[0], partial[line.lines] = sums[1]; });
}
KERNEL(line_norm_sums, 8, sum_line_gradients)

// dy, dx, [prior].
inline void differentiate_line(const Task& task, int warp) {
  NormedLine line(task, warp);
  line.mean = line.saved[0], line.precision = line.saved[1];
  Lanes tilt = splat(0), level = splat(0);
  line.each_member([&](int, const Pair& sums) { tilt += sums.first, level += sums.second; });
  const float count = float(line.members) * line.length;
  tilt /= count, level /= count;
  const Rows dy = task.rows(4) + line.first, dx = task.rows(5) + line.first;
  const Optional prior(task, 6, line.first);
  const auto read = [&](int at) {
    return Triple{line.x[at * line.stride], dy[at * line.stride], prior[at * line.stride]};
  };
  overlapped<8>(0, line.length, read, [&](int at, const Triple& read) {
    const Lanes gradient = line.passed(read.first, read.second) * line.scale;
    dx[at * line.stride] = (gradient - level - line.standardised(read.first) * tilt) * line.precision + read.third;
  });
}
KERNEL(line_norm_backward, 6, differentiate_line)
