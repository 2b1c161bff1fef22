// Embeddings and attention.

// tokens, y, tables: a row for each of `count` tokens, and then for each position.
inline void embed_token(const Task& task, int warp) {
  const int channels = task.op.out.channels, length = task.op.out.width, position = warp % length;
  const Lanes tokens = task.rows(0)[warp];
  const Rows y = task.rows(1) + (warp / length * channels * length + position);
  const float *table = task.numbers(2), *of_position = table + (task.op.count + position) * channels;
  const auto read = [&](int c) {
    return by_lane([&](int, float token) { return table[int(token) * channels + c] + of_position[c]; }, tokens);
  };
  overlapped<8>(0, channels, read, [&](int c, Lanes value) { y[c * length] = value; });
}
KERNEL(embed, 8, embed_token)

// tokens, dy, gradient of the tables. A warp has 8 channels of a row.
inline void differentiate_table(const Task& task, int warp) {
  const Op& op = task.op;
  const int channels = op.out.channels, length = op.out.width, vocabulary = op.count;
  const int first = 8 * digit(warp, divided_up(channels, 8)), row = warp;
  const Rows tokens = task.rows(0), dy = task.rows(1);
  Lanes sums[8] = {};
  for (int block = 0; block < op.blocks; block++) {
    overlapped<8>(0, length, [&](int at) { return tokens[block * length + at]; }, [&](int at, Lanes token) {
      const Lanes weight = row < vocabulary ? (token == float(row) ? splat(1) : splat(0)) : splat(at == row - vocabulary);
      if (lane_sum(weight) == 0) return;
      UNROLLED for (int c = 0; c < 8; c++)
        sums[c] += weight * dy[(block * channels + min(first + c, channels - 1)) * length + at];
    });
  }
  UNROLLED for (int c = 0; c < 8; c++) {
    const float sum = lane_sum(sums[c]);
    once([&] { if (first + c < channels) task.numbers(2)[row * channels + first + c] = sum; });
  }
}
KERNEL(embed_backward, 8, differentiate_table)

inline Lanes dot(Rows a, int stride_of_a, Rows b, int stride_of_b, int length) {
  Lanes sum = splat(0);
  const auto read = [&](int at) { return Pair{a[at * stride_of_a], b[at * stride_of_b]}; };
  overlapped<8>(0, length, read, [&](int, const Pair& pair) { sum += pair.first * pair.second; });
  return sum;
}

// One token of one of `groups` heads, which sees `count` tokens. Places: x, its output or that one's gradient,
// and weights: [blocks][heads][tokens][distance back].
struct Head {
  int length, size, window, token, query, key, value, output, pairs;
  float scale;

  Head(const Op& op, int warp) {
    length = op.in.width, size = op.out.channels / op.groups, window = op.count, pairs = warp * window;
    token = digit(warp, length);
    const int within = digit(warp, op.groups) * size * length + token, part = op.out.channels * length;
    query = 3 * warp * part + within, key = query + part, value = key + part, output = warp * part + within;
    scale = 1 / sqrtf(size);
  }

  int seen() const { return min(token + 1, window); }
};

inline void attend_token(const Task& task, int warp) {
  const Head head(task.op, warp);
  const Rows x = task.rows(0), y = task.rows(1) + head.output, weights = task.rows(2) + head.pairs;
  Lanes largest = splat(-3e38f), sum = splat(0);
  for (int back = 0; back < head.seen(); back++) {
    const Lanes score = dot(x + head.query, head.length, x + (head.key - back), head.length, head.size) * head.scale;
    weights[back] = score, largest = score > largest ? score : largest;
  }
  const auto read = [&](int back) { return weights[back]; };
  overlapped<4>(0, head.seen(), read, [&](int back, Lanes score) {
    sum += weights[back] = by_lane([](int, float gap) { return expf(gap); }, score - largest);
  });
  const Lanes share = 1.f / sum;
  overlapped<4>(0, head.seen(), read, [&](int back, Lanes weight) { weights[back] = weight * share; });
  for (int c = 0; c < head.size; c++)
    y[c * head.length] = dot(weights, 1, x + (head.value + c * head.length), -1, head.seen());
}
KERNEL(attend, 8, attend_token)

// Then the gradient of the scores, and dx, of which this writes the queries' part.
inline void differentiate_query(const Task& task, int warp) {
  const Head head(task.op, warp);
  const Rows x = task.rows(0), dy = task.rows(1) + head.output, dx = task.rows(4) + head.query;
  const Rows weights = task.rows(2) + head.pairs, gradients = task.rows(3) + head.pairs;
  for (int back = 0; back < head.seen(); back++) {
    gradients[back] = dot(dy, head.length, x + (head.value - back), head.length, head.size);
  }
  const Lanes mean = dot(weights, 1, gradients, 1, head.seen());
  overlapped<4>(
      0, head.seen(), [&](int back) { return Pair{weights[back], gradients[back]}; },
      [&](int back, const Pair& pair) { gradients[back] = pair.first * (pair.second - mean) * head.scale; });
  for (int c = 0; c < head.size; c++)
    dx[c * head.length] = dot(gradients, 1, x + (head.key + c * head.length), -1, head.seen());
}
KERNEL(attend_backward_queries, 8, differentiate_query)

// With the same places, the keys' and values' parts.
inline void differentiate_key(const Task& task, int warp) {
  const Head head(task.op, warp);
  const Rows x = task.rows(0), dy = task.rows(1) + head.output, dx = task.rows(4);
  const Rows weights = task.rows(2) + head.pairs, gradients = task.rows(3) + head.pairs;
  const int readers = min(head.length - head.token, head.window);
  for (int at = 0; at < head.size * head.length; at += head.length) {
    const Lanes of_key = dot(gradients, head.window + 1, x + (head.query + at), 1, readers);
    dx[head.value + at] = dot(weights, head.window + 1, dy + at, 1, readers), dx[head.key + at] = of_key;
  }
}
KERNEL(attend_backward_keys, 8, differentiate_key)
