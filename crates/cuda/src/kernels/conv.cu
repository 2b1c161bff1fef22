// Convolutions. The gradient of the input is one too, with the weights turned round and the stride as gaps.

template <int TILE> struct alignas(TILE > 1 ? 16 : 4) Taps { float of[TILE]; };

// weights, arranged: [groups][tiles of `count` outputs][runs of `pieces` inputs][taps][count][pieces]. Runs of more
// than one are for the matrix units. With `mode`, `in` and `out` are those of the backward pass.
inline void arrange_weights(const Task& task, int warp) {
  const Op& op = task.op;
  const int ins = op.in.channels / op.groups, outs = op.out.channels / op.groups;
  const int taps = op.kernel_height * op.kernel_width, tiles = divided_up(outs, op.count);
  task.rows(1)[warp] = by_lane([&](int lane) {
    int index = 32 * warp + lane;
    const int in_run = digit(index, op.pieces), in_tile = digit(index, op.count), tap = digit(index, taps);
    const int in = digit(index, divided_up(ins, op.pieces)) * op.pieces + in_run;
    const int out = digit(index, tiles) * op.count + in_tile, group = index;
    const int from = op.mode ? ((group * ins + in) * outs + out) * taps + taps - 1 - tap
                             : ((group * outs + out) * ins + in) * taps + tap;
    const float weight = in < ins && out < outs && group < op.groups ? task.numbers(0)[from] : 0.f;
    return op.pieces > 1 ? to_tf32(weight) : weight;
  });
}
KERNEL(arrange, 8, arrange_weights)

// A warp's outputs: up to `size` channels at a spot of the image. Places: x, y, arranged weights, [bias], [prior].
struct Spot {
  int ins, channel, channels, spot, first_input_row, first_row, first_weight;

  Spot(const Op& op, int warp, int spots, int size, int run) {
    const int outs = op.out.channels / op.groups, tiles = divided_up(outs, size), tile = digit(warp, tiles);
    spot = digit(warp, spots);
    const int group = digit(warp, op.groups), block = warp;
    ins = op.in.channels / op.groups;
    channel = group * outs + tile * size;
    channels = min(size, outs - tile * size);
    first_input_row = (block * op.in.channels + group * ins) * op.in.pixels();
    first_row = (block * op.out.channels + channel) * op.out.pixels();
    first_weight = (group * tiles + tile) * divided_up(ins, run) * run * op.kernel_height * op.kernel_width * size;
  }
};

// The 2x4 outputs at a spot of a 3x3 kernel of stride 1, and the 4x6 inputs that they see.
struct Window3x3 {
  // -1 for one that lies outside the image.
  int pixels[8], corner;
  unsigned inside = 0;

  static int count(Shape out) { return divided_up(out.width, 4) * divided_up(out.height, 2); }

  Window3x3(const Op& op, int spot) {
    const Shape in = op.in, out = op.out;
    const int x = 4 * digit(spot, divided_up(out.width, 4)), y = 2 * spot, top = y - op.top, left = x - op.left;
    corner = top * in.width + left;
    UNROLLED for (int i = 0; i < 24; i++) {
      inside |= (unsigned(top + i / 6) < unsigned(in.height) && unsigned(left + i % 6) < unsigned(in.width)) << i;
    }
    UNROLLED for (int i = 0; i < 8; i++) {
      pixels[i] = y + i / 4 < out.height && x + i % 4 < out.width ? (y + i / 4) * out.width + x + i % 4 : -1;
    }
  }
};

// N outputs in a row of any window. With `mode`, the strides are gaps between the input's pixels.
template <int N> struct Windows {
  int pixels[N], ys[N], xs[N];

  static int count(Shape out) { return divided_up(out.pixels(), N); }

  Windows(const Op& op, int spot) {
    UNROLLED for (int i = 0; i < N; i++) {
      const int pixel = spot * N + i;
      pixels[i] = pixel < op.out.pixels() ? pixel : -1, ys[i] = pixel / op.out.width, xs[i] = pixel % op.out.width;
    }
  }

  // Finds the pixel that each sees at `tap`, or -1, and says whether any sees one.
  bool see(const Op& op, int tap, int (&from)[N]) const {
    const auto source = [&](int at, int tap, int stride, int padding, int length) {
      int from = (op.mode ? at : at * stride) + tap - padding;
      if (op.mode && stride > 1) from = from % stride ? -1 : from / stride;
      return from < length ? from : -1;
    };
    int furthest = -1;
    UNROLLED for (int i = 0; i < N; i++) {
      const int y = source(ys[i], tap / op.kernel_width, op.stride_down, op.top, op.in.height);
      const int x = source(xs[i], tap % op.kernel_width, op.stride_across, op.left, op.in.width);
      from[i] = y < 0 || x < 0 ? -1 : y * op.in.width + x;
      furthest = max(furthest, from[i]);
    }
    return furthest >= 0;
  }
};

template <int TILE> struct Outputs : Spot {
  Rows x;
  const Taps<TILE>* weights;

  Outputs(const Task& task, int warp, int spots) : Spot(task.op, warp, spots, TILE, 1) {
    x = task.rows(0) + first_input_row, weights = (const Taps<TILE>*)(task.numbers(2) + first_weight);
  }

  template <int N> void store(const Task& task, Lanes (&sums)[TILE][N], const int (&pixels)[N]) const {
    const int plane = task.op.out.pixels();
    if (task.has(3)) {
      UNROLLED for (int c = 0; c < TILE; c++) {
        const float bias = task.numbers(3)[channel + min(c, channels - 1)];
        UNROLLED for (int i = 0; i < N; i++) sums[c][i] += bias;
      }
    }
    if (task.has(4)) {
      const Rows prior = task.rows(4) + first_row;
      UNROLLED for (int c = 0; c < TILE; c++) {
        UNROLLED for (int i = 0; i < N; i++) sums[c][i] += prior[min(c, channels - 1) * plane + max(pixels[i], 0)];
      }
    }
    const Rows y = task.rows(1) + first_row;
    UNROLLED for (int c = 0; c < TILE; c++) {
      UNROLLED for (int i = 0; i < N; i++) {
        if (c < channels && pixels[i] >= 0) y[c * plane + pixels[i]] = sums[c][i];
      }
    }
  }
};

template <int TILE> inline void convolve_3x3_tile(const Task& task, int warp) {
  const Shape in = task.op.in;
  const Outputs<TILE> outputs(task, warp, Window3x3::count(task.op.out));
  const Window3x3 window(task.op, outputs.spot);
  Lanes sums[TILE][8] = {};
  Rows corner = outputs.x + window.corner;
  const Taps<TILE>* weights = outputs.weights;
  for (int channel = 0; channel < outputs.ins; channel++, corner = corner + in.pixels(), weights += 9) {
    Lanes patch[24];
    UNROLLED for (int i = 0; i < 24; i++)
      patch[i] = window.inside >> i & 1 ? (corner + i / 6 * in.width)[i % 6] : splat(0);
    UNROLLED for (int tap = 0; tap < 9; tap++) {
      const Taps<TILE> weight = weights[tap];
      UNROLLED for (int c = 0; c < TILE; c++) {
        UNROLLED for (int i = 0; i < 8; i++) sums[c][i] += patch[(i / 4 + tap / 3) * 6 + i % 4 + tap % 3] * weight.of[c];
      }
    }
  }
  outputs.store(task, sums, window.pixels);
}
KERNEL(convolve_3x3, 4, convolve_3x3_tile<8>)
KERNEL(convolve_3x3_thin, 6, convolve_3x3_tile<1>)

template <int TILE, int N> inline void convolve_any(const Task& task, int warp) {
  const Op& op = task.op;
  const Shape in = op.in;
  const Outputs<TILE> outputs(task, warp, Windows<N>::count(op.out));
  const Windows<N> windows(op, outputs.spot);
  const int taps = op.kernel_height * op.kernel_width;
  Lanes sums[TILE][N] = {};
  for (int tap = 0; tap < taps; tap++) {
    int from[N];
    if (!windows.see(op, tap, from)) continue;
    struct Read { Lanes x[N]; Taps<TILE> weight; };
    const auto read = [&](int channel) {
      Read read;
      UNROLLED for (int i = 0; i < N; i++)
        read.x[i] = from[i] < 0 ? splat(0) : outputs.x[channel * in.pixels() + from[i]];
      read.weight = outputs.weights[channel * taps + tap];
      return read;
    };
    overlapped<(N > 1 ? 4 : 8)>(0, outputs.ins, read, [&](int, const Read& read) {
      UNROLLED for (int c = 0; c < TILE; c++) {
        UNROLLED for (int i = 0; i < N; i++) sums[c][i] += read.x[i] * read.weight.of[c];
      }
    });
  }
  outputs.store(task, sums, windows.pixels);
}
KERNEL(convolve, 4, convolve_any<8, 4>)
KERNEL(convolve_thin, 8, convolve_any<1, 4>)
KERNEL(convolve_pixel, 4, convolve_any<8, 1>)
