// Where examples enter and leave: batches, the loss, and the clock.

// Where pixel `index` of `length` lies in an image that is zoomed by the margins in these two low bytes.
inline float unzoomed(int index, int length, unsigned margins) {
  const float before = (margins & 255) / 256.f, after = (margins >> 8 & 255) / 256.f;
  const float place = length * before + (index + 0.5f) * (1.f - before - after) - 0.5f;
  return place < 0.f ? 0.f : place > length - 1 ? length - 1 : place;
}

// inputs, labels, constants: two numbers for each channel, then `pieces` for each pick. Any past its
// third are the gain and the offset of each channel.
// The data is `count` targets, then the examples, channels last: bytes in `mode` 0, floats in 1, and series of floats in 2.
inline void gather_batch(const Task& task, int warp) {
  const Op& op = task.op;
  const int length = op.in.channels * op.in.pixels(), targets = op.out.pixels();
  const int first = 4 * digit(warp, divided_up(length, 4)), block = warp, examples = task.examples();
  const float* scaling = task.numbers(2);
  const unsigned* picks =
      (const unsigned*)scaling + 2 * op.in.channels + 1LL * op.pieces * task.clock->batch * task.clock->batch_size;
  const auto pick = [&](int lane) { return picks + op.pieces * ((32 * block + lane) % examples); };
  const unsigned* stored = task.data + 1LL * op.count * targets;
  for (int at = first; at < min(first + 4, length); at++) {
    int rest = at;
    const int x = digit(rest, op.in.width), y = digit(rest, op.in.height), channel = rest;
    task.rows(0)[block * length + at] = by_lane([&](int lane) {
      const unsigned index = pick(lane)[0], crop = pick(lane)[1], margins = pick(lane)[2];
      const int from_y = y + (signed char)(crop & 255);
      const int shifted = (crop >> 8 & 1 ? op.in.width - 1 - x : x) + short(crop >> 16);
      const int from_x = op.mode != 2 ? shifted : shifted < 0 ? 0 : min(shifted, op.in.width - 1);
      const bool inside = unsigned(from_y) < unsigned(op.in.height) && unsigned(from_x) < unsigned(op.in.width);
      const auto read = [&](int y, int x) {
        const long long from = 1LL * index * length + (y * op.in.width + x) * op.in.channels + channel;
        return op.mode ? ((const float*)stored)[from] : float(((const unsigned char*)stored)[from]);
      };
      float value = inside && !margins ? read(from_y, from_x) : 0.f;
      if (inside && margins) {
        const float down = unzoomed(from_y, op.in.height, margins), across = unzoomed(from_x, op.in.width, margins >> 16);
        const int top = int(down), left = int(across), bottom = min(top + 1, op.in.height - 1);
        const auto column = [&](int x) { return read(top, x) + (down - top) * (read(bottom, x) - read(top, x)); };
        value = column(left) + (across - left) * (column(min(left + 1, op.in.width - 1)) - column(left));
        value = op.mode ? value : rintf(value);
      }
      const float* jitter = (const float*)pick(lane) + 3 + 2 * channel;
      if (op.pieces > 3) value = fmaf(value, jitter[0], jitter[1]);
      const float a = scaling[2 * channel], b = scaling[2 * channel + 1];
      return op.mode ? (value - a) / b : fmaf(value, a, b);
    });
    if (at < targets) {
      task.rows(1)[block * targets + at] =
          by_lane([&](int lane) { return float(task.data[1LL * pick(lane)[0] * targets + at]); });
    }
  }
}
KERNEL(gather, 8, gather_batch)

// logits, labels, sums, [gradient of the mean loss], [each pick's probabilities, which that aims at in place of its label].
// Each warp adds to a loss and a count of its own in `sums`.
inline void score(const Task& task, int warp) {
  const int classes = task.op.in.channels, pixels = task.op.in.pixels();
  const int block = warp / pixels, first = block * classes * pixels + warp % pixels;
  const Rows logits = task.rows(0) + first;
  const Lanes label = task.rows(1)[warp], occupied = task.occupied(block);
  const auto read = [&](int option) { return logits[option * pixels]; };
  const auto exponential = [](Lanes value) { return by_lane([](int, float x) { return expf(x); }, value); };
  Lanes largest = read(0), guess = splat(0), of_label = largest, sum = splat(0);
  overlapped<4>(1, classes, read, [&](int option, Lanes logit) {
    guess = logit > largest ? splat(option) : guess;
    largest = logit > largest ? logit : largest;
    of_label = label == float(option) ? logit : of_label;
  });
  // 0 times a logit is 0, unless that is not finite. Such an example has no guess.
  overlapped<4>(0, classes, read, [&](int, Lanes logit) { sum += exponential(logit - largest), guess += logit * 0.f; });
  const Lanes losses = by_lane([](int, float x) { return logf(x); }, sum) + (largest - of_label);
  const float loss = lane_sum(occupied > 0.f ? losses : splat(0));
  const float correct = lane_sum(guess == label ? occupied : splat(0));
  float* sums = task.numbers(2) + 2 * warp;
  once([&] { sums[0] += loss, sums[1] += correct; });
  if (!task.has(3)) return;
  const Rows gradient = task.rows(3) + first;
  const Lanes weight = occupied / (float(task.examples()) * pixels), share = 1.f / sum;
  overlapped<4>(0, classes, read, [&](int option, Lanes logit) {
    const auto target = [&](int lane) {
      const long long pick = 1LL * task.clock->batch * task.clock->batch_size + (32 * block + lane) % task.examples();
      return task.numbers(4)[pick * classes + option];
    };
    const Lanes wanted = task.has(4) ? by_lane(target) : label == float(option) ? splat(1) : splat(0);
    gradient[option * pixels] = (exponential(logit - largest) * share - wanted) * weight;
  });
}
KERNEL(cross_entropy, 8, score)

inline void advance_clock(const Task& task, int) {
  once([&] { task.clock->batch++; });
}
KERNEL(next_batch, 8, advance_clock)
