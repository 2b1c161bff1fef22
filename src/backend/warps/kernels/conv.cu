// Convolutions. The gradient of the input is one too, with the weights turned round and the stride as gaps.

template <int TILE> struct alignas(TILE > 1 ? 16 : 4) Taps { float of[TILE]; };

// weights, arranged: [groups][tiles of `count` outputs][inputs][taps][count]. With `mode`, `in` and `out` are
// those of the backward pass.
inline void arrange_weights(const Task& task, int warp) {
  const Op& op = task.op;
  const int ins = op.in.channels / op.groups, outs = op.out.channels / op.groups;
  const int taps = op.kernel_height * op.kernel_width, tiles = divided_up(outs, op.count);
  task.rows(1)[warp] = by_lane([&](int lane) {
    int index = 32 * warp + lane;
    const int within = digit(index, op.count), tap = digit(index, taps), in = digit(index, ins);
    const int out = digit(index, tiles) * op.count + within, group = index;
    const int from = op.mode ? ((group * ins + in) * outs + out) * taps + taps - 1 - tap
                             : ((group * outs + out) * ins + in) * taps + tap;
    return out < outs && group < op.groups ? task.numbers(0)[from] : 0.f;
  });
}
KERNEL(arrange, 8, arrange_weights)

// A warp's outputs: TILE channels at a spot of the image. Places: x, y, arranged weights, [bias], [prior].
template <int TILE> struct Outputs {
  int ins, channel, channels, spot, first_row;
  Rows x;
  const Taps<TILE>* weights;

  Outputs(const Task& task, int warp, int spots) {
    const Op& op = task.op;
    const int outs = op.out.channels / op.groups, tiles = divided_up(outs, TILE), tile = digit(warp, tiles);
    spot = digit(warp, spots);
    const int group = digit(warp, op.groups), block = warp;
    ins = op.in.channels / op.groups;
    channel = group * outs + tile * TILE;
    channels = min(TILE, outs - tile * TILE);
    first_row = (block * op.out.channels + channel) * op.out.pixels();
    x = task.rows(0) + (block * op.in.channels + group * ins) * op.in.pixels();
    weights = (const Taps<TILE>*)task.numbers(2) + (group * tiles + tile) * ins * op.kernel_height * op.kernel_width;
  }

  // `pixels` is -1 for a sum that lies outside the image.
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

// A 3x3 kernel of stride 1, on 2x4 pixels.
template <int TILE> inline void convolve_squares(const Task& task, int warp) {
  const Op& op = task.op;
  const Shape in = op.in, out = op.out;
  const int across = divided_up(out.width, 4);
  const Outputs<TILE> outputs(task, warp, across * divided_up(out.height, 2));
  const int y = outputs.spot / across * 2, x = outputs.spot % across * 4, top = y - op.top, left = x - op.left;
  unsigned inside = 0;
  UNROLLED for (int i = 0; i < 24; i++) {
    inside |= (unsigned(top + i / 6) < unsigned(in.height) && unsigned(left + i % 6) < unsigned(in.width)) << i;
  }
  Lanes sums[TILE][8] = {};
  Rows corner = outputs.x + (top * in.width + left);
  const Taps<TILE>* weights = outputs.weights;
  for (int channel = 0; channel < outputs.ins; channel++, corner = corner + in.pixels(), weights += 9) {
    Lanes patch[24];
    UNROLLED for (int i = 0; i < 24; i++) patch[i] = inside >> i & 1 ? (corner + i / 6 * in.width)[i % 6] : splat(0);
    UNROLLED for (int tap = 0; tap < 9; tap++) {
      const Taps<TILE> weight = weights[tap];
      UNROLLED for (int c = 0; c < TILE; c++) {
        UNROLLED for (int i = 0; i < 8; i++) sums[c][i] += patch[(i / 4 + tap / 3) * 6 + i % 4 + tap % 3] * weight.of[c];
      }
    }
  }
  int pixels[8];
  UNROLLED for (int i = 0; i < 8; i++) {
    pixels[i] = y + i / 4 < out.height && x + i % 4 < out.width ? (y + i / 4) * out.width + x + i % 4 : -1;
  }
  outputs.store(task, sums, pixels);
}
KERNEL(convolve_3x3, 4, convolve_squares<8>)
KERNEL(convolve_3x3_thin, 6, convolve_squares<1>)

// Any window, on N pixels in a row. With `mode`, the strides are gaps between the input's pixels.
template <int TILE, int N> inline void convolve_any(const Task& task, int warp) {
  const Op& op = task.op;
  const Shape in = op.in, out = op.out;
  const Outputs<TILE> outputs(task, warp, divided_up(out.pixels(), N));
  const int taps = op.kernel_height * op.kernel_width;
  const auto source = [&](int at, int tap, int stride, int padding, int length) {
    int from = (op.mode ? at : at * stride) + tap - padding;
    if (op.mode && stride > 1) from = from % stride ? -1 : from / stride;
    return from < length ? from : -1;
  };
  int pixels[N], ys[N], xs[N];
  UNROLLED for (int i = 0; i < N; i++) {
    const int pixel = outputs.spot * N + i;
    pixels[i] = pixel < out.pixels() ? pixel : -1, ys[i] = pixel / out.width, xs[i] = pixel % out.width;
  }
  Lanes sums[TILE][N] = {};
  for (int tap = 0; tap < taps; tap++) {
    int from[N], furthest = -1;
    UNROLLED for (int i = 0; i < N; i++) {
      const int y = source(ys[i], tap / op.kernel_width, op.stride_down, op.top, in.height);
      const int x = source(xs[i], tap % op.kernel_width, op.stride_across, op.left, in.width);
      from[i] = y < 0 || x < 0 ? -1 : y * in.width + x;
      furthest = max(furthest, from[i]);
    }
    if (furthest < 0) continue;
    struct Read { Lanes x[N]; Taps<TILE> weight; };
    const auto read = [&](int channel) {
      Read read;
      UNROLLED for (int i = 0; i < N; i++) read.x[i] = from[i] < 0 ? splat(0) : outputs.x[channel * in.pixels() + from[i]];
      read.weight = outputs.weights[channel * taps + tap];
      return read;
    };
    overlapped<(N > 1 ? 4 : 8)>(0, outputs.ins, read, [&](int, const Read& read) {
      UNROLLED for (int c = 0; c < TILE; c++) {
        UNROLLED for (int i = 0; i < N; i++) sums[c][i] += read.x[i] * read.weight.of[c];
      }
    });
  }
  outputs.store(task, sums, pixels);
}
KERNEL(convolve, 4, convolve_any<8, 4>)
KERNEL(convolve_thin, 8, convolve_any<1, 4>)
KERNEL(convolve_pixel, 4, convolve_any<8, 1>)
