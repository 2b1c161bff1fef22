// From partial gradients to a step. Here the lanes are parameters.

// partial sums: [pieces][count], their totals.
inline void add_pieces(const Task& task, int warp) {
  const int pieces = task.op.pieces, count = task.op.count;
  const float* partial = task.numbers(0);
  each_lane([&](int lane) {
    const int at = 32 * warp + lane;
    if (at >= count) return;
    float sum = 0;
    overlapped<16>(
        0, pieces, [&](int piece) { return partial[1LL * piece * count + at]; }, [&](int, float part) { sum += part; });
    task.numbers(1)[at] = sum;
  });
}
KERNEL(total, 8, add_pieces)

// A warp's share of `count` rows.
template <int N, class Read, class Use> inline void each_own_row(const Op& op, int warp, Read read, Use use) {
  const int length = divided_up(op.count, op.warps);
  overlapped<N>(warp * length, min((warp + 1) * length, op.count), read, use);
}

// gradient, a sum for each warp.
inline void sum_squares(const Task& task, int warp) {
  const Rows gradient = task.rows(0);
  Lanes squares = splat(0);
  each_own_row<8>(task.op, warp, [&](int at) { return gradient[at]; }, [&](int, Lanes grad) { squares += grad * grad; });
  const float sum = lane_sum(squares);
  once([&] { task.numbers(1)[warp] = sum; });
}
KERNEL(squares, 8, sum_squares)

// As `Weights::step`. Places: gradient, `pieces` sums of squares, header, values, momentum, [Adam's variance],
// [1 for each of Muon's parameters, which alone decay and do not move here, and their Nesterov momentum],
// [what each parameter's step is multiplied by].
// Numbers: the rate, beta, the decay, the largest norm.
inline void step_rows(const Task& task, int warp) {
  const Op& op = task.op;
  const float lr = op.numbers[0], beta = op.numbers[1], decay = op.numbers[2];
  const float ratio = op.numbers[3] / (sqrtf(sum_of(task.numbers(1), op.pieces)) + 1e-6f), clip = ratio > 1 ? 1 : ratio;
  const Rows gradient = task.rows(0), values = task.rows(3), momentum = task.rows(4), variance = task.rows(5);
  const auto read = [&](int at) { return Triple{gradient[at], values[at], momentum[at]}; };
  const auto rate = [&](int at) { return task.has(8) ? task.rows(8)[at] * lr : splat(lr); };
  if (!task.has(5)) {
    return each_own_row<4>(op, warp, read, [&](int at, const Triple& read) {
      const Lanes next = read.third * beta + (read.first * clip + read.second * decay);
      momentum[at] = next, values[at] = read.second - next * rate(at);
    });
  }
  const Header header = *(const Header*)task.numbers(2);
  const float beta2 = 0.999f, steps = header.steps + task.clock->batch + 1;
  each_own_row<4>(op, warp, read, [&](int at, const Triple& read) {
    const Lanes grad = read.first * clip, first = read.third * beta + grad * (1 - beta);
    const Lanes second = variance[at] * beta2 + grad * (1 - beta2) * grad;
    const auto change = [&](int lane, float first, float second) {
      const float own_steps = 32u * at + lane < header.gate_start ? steps : steps - header.gate_missed_steps;
      const auto correction = [&](float rate) { return -expm1f(own_steps * logf(rate)); };
      return first / correction(beta) / (sqrtf(second / correction(beta2)) + 1e-8f);
    };
    momentum[at] = first, variance[at] = second;
    Lanes moved = by_lane(change, first, second), decays = splat(decay);
    if (task.has(6)) {
      const Lanes is_matrix = task.rows(6)[at];
      moved = is_matrix > 0.f ? splat(0) : moved, decays = is_matrix * decay;
      task.rows(7)[at] = grad + (first - grad) * beta;
    }
    values[at] = read.second * (1.f - decays * rate(at)) - moved * rate(at);
  });
}
KERNEL(step, 8, step_rows)

// For Muon: `n0 s^2 A B + n1 s C + n2 I`, of `in.height` rows and `in.width` columns, where A has `count` columns.
// `s` is 1 or, to the power n3, 1 over the norm of the matrix whose square Gram matrix G is.
// Places: A, B, the result, [C], [G], [a factor for each cell of A B]. The kernel's sides are the steps between A's
// rows and columns, and the strides those of B.
inline void multiply_matrices(const Task& task, int warp) {
  const Op& op = task.op;
  float scale = 1;
  if (task.has(4)) {
    const float* gram = task.numbers(4);
    const float norm = sqrtf(lane_sum(by_lane([&](int lane) {
      float sum = 0;
      for (int row = lane; row < op.in.height; row += 32) sum += gram[row * (op.in.height + 1LL)];
      return sum;
    })));
    scale = powf(norm < 1e-7f ? 1e-7f : norm, -op.numbers[3]);
  }
  const int first = 32 * digit(warp, divided_up(op.in.width, 32)), row = warp;
  each_lane([&](int lane) {
    const int column = first + lane;
    if (column >= op.in.width) return;
    const float *a = task.numbers(0) + 1LL * row * op.kernel_height, *b = task.numbers(1) + 1LL * column * op.stride_across;
    const long long cell = 1LL * row * op.in.width + column;
    float sum = 0;
    overlapped<16>(
        0, op.count, [&](int at) { return a[1LL * at * op.kernel_width] * scale * (b[1LL * at * op.stride_down] * scale); },
        [&](int, float term) { sum += term; });
    sum *= task.has(5) ? op.numbers[0] * task.numbers(5)[cell] : op.numbers[0];
    if (task.has(3)) sum += op.numbers[1] * scale * task.numbers(3)[cell];
    task.numbers(2)[cell] = row == column ? sum + op.numbers[2] : sum;
  });
}
KERNEL(matrix_product, 8, multiply_matrices)
