// Pools over any window. A max-pool notes which pixel it chose, if there is a place for that.

enum Pool { MAXIMUM, MEAN_OF_PIXELS, MEAN_WITH_PADDING };

// The input's pixels under one output.
struct Patch {
  int top, bottom, left, right;

  Patch(const Op& op, int y, int x) {
    top = y * op.stride_down - op.top, left = x * op.stride_across - op.left;
    bottom = min(top + op.kernel_height, op.in.height), right = min(left + op.kernel_width, op.in.width);
    top = max(top, 0), left = max(left, 0);
  }

  float divisor(const Op& op) const {
    return op.mode == MEAN_WITH_PADDING ? op.kernel_height * op.kernel_width : (bottom - top) * (right - left);
  }
};

// x, y, [choices].
inline void pool_piece(const Task& task, int warp) {
  const Op op = task.op;
  const Piece piece(op, warp, op.out);
  const Rows x = task.rows(0) + piece.plane(op.in);
  const Rows y = task.rows(1) + piece.plane(op.out), choices = task.rows(2) + piece.plane(op.out);
  for (int pixel = piece.begin; pixel < piece.end; pixel++) {
    const Patch patch(op, pixel / op.out.width, pixel % op.out.width);
    const int corner = patch.top * op.in.width + patch.left;
    Lanes sum = splat(0), best = op.mode == MAXIMUM ? x[corner] : splat(0), chosen = splat(corner);
    for (int row = patch.top * op.in.width; row < patch.bottom * op.in.width; row += op.in.width) {
      overlapped<2>(row + patch.left, row + patch.right, [&](int at) { return x[at]; }, [&](int at, Lanes value) {
        const auto wins = value > best || value != value;
        sum += value, best = wins ? value : best, chosen = wins ? splat(at) : chosen;
      });
    }
    y[pixel] = op.mode == MAXIMUM ? best : sum / patch.divisor(op);
    if (op.places[2]) choices[pixel] = chosen;
  }
}
KERNEL(pool, 8, pool_piece)

// dy, dx, [choices], [prior].
inline void unpool_piece(const Task& task, int warp) {
  const Op op = task.op;
  const Piece piece(op, warp, op.in);
  const Rows dy = task.rows(0) + piece.plane(op.out), choices = task.rows(2) + piece.plane(op.out);
  const Rows dx = task.rows(1) + piece.plane(op.in);
  const Optional prior(task, 3, piece.plane(op.in));
  for (int pixel = piece.begin; pixel < piece.end; pixel++) {
    const int down = pixel / op.in.width + op.top, across = pixel % op.in.width + op.left;
    Lanes sum = splat(0);
    for (int y = min(down / op.stride_down, op.out.height - 1); y >= 0 && y * op.stride_down + op.kernel_height > down;
         y--) {
      for (int x = min(across / op.stride_across, op.out.width - 1);
           x >= 0 && x * op.stride_across + op.kernel_width > across; x--) {
        const int at = y * op.out.width + x;
        sum += op.mode == MAXIMUM ? (choices[at] == float(pixel) ? dy[at] : splat(0))
                                  : dy[at] / Patch(op, y, x).divisor(op);
      }
    }
    dx[pixel] = sum + prior[pixel];
  }
}
KERNEL(pool_backward, 8, unpool_piece)
