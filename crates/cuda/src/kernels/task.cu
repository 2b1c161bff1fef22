// What a kernel is given, as `op.rs` and `table.rs` write it, and the loops that kernels share.
//
// A tensor is rows of [blocks of 32 examples][channels][height][width]. A kernel's comment lists its places;
// one in brackets may be absent. `prior` is added to the result. Sums are cut where an op says, and nothing is
// atomic, so results repeat.

struct Shape {
  int channels, height, width;
  int pixels() const { return height * width; }
};

struct Op {
  int warps, blocks;
  Shape in, out;
  int kernel_height, kernel_width, stride_down, stride_across, top, left;
  int groups, pieces, mode, count;
  float numbers[4];
  unsigned places[10];
};

struct Clock {
  int batch, batch_size, examples;
};

// The first row of a host's or a seed's state.
struct Header {
  float alpha;
  unsigned steps, gate_start, gate_missed_steps, noise;
};

struct alignas(16) Item {
  unsigned op, state, results, work;
};

// One op on one network.
struct Task {
  float* memory;
  const unsigned* data;
  Clock* clock;
  Item item;
  const Op& op;

  static Task of(float* memory, const unsigned* data, unsigned long long clock, unsigned long long items, int index) {
    const Item item = ((const Item*)(memory + items))[index];
    return {memory, data, (Clock*)(memory + clock), item, *(const Op*)(memory + 32ULL * item.op)};
  }

  bool has(int place) const { return op.places[place] != 0; }

  float* numbers(int place) const {
    const unsigned space = op.places[place] >> 29, offset = op.places[place] & ((1u << 29) - 1);
    const unsigned row = space == 0 ? offset : space == 1 ? item.work + offset : space == 2 ? item.state
                       : space == 3 ? item.results : item.op + 1;
    return memory + (32ULL * row + (space > 1 ? offset : 0));
  }

  Rows rows(int place) const { return Rows::at(numbers(place)); }

  // In this batch. Lanes past them hold copies, and get no gradient.
  int examples() const { return min(clock->batch_size, clock->examples - clock->batch * clock->batch_size); }

  // 1 in each lane of `block` that holds an example, and 0 in the others.
  Lanes occupied(int block) const {
    const int left = examples() - 32 * block;
    return by_lane([&](int lane) { return lane < left ? 1.f : 0.f; });
  }
};

inline Lanes splat(float value) { return Lanes{} + value; }

inline int divided_up(int length, int size) { return (length + size - 1) / size; }

// Takes the fastest digit off `index`.
inline int digit(int& index, int base) {
  const int rest = index % base;
  index /= base;
  return rest;
}

inline float lane_sum(Lanes value) {
  UNROLLED for (int bit = 16; bit; bit /= 2) value += exchanged(value, bit);
  return shared_by_all(value);
}

inline float sum_of(const float* numbers, int count) {
  return lane_sum(by_lane([&](int lane) {
    float sum = 0;
    for (int at = lane; at < count; at += 32) sum += numbers[at];
    return sum;
  }));
}

template <class F> inline void once(F f) {
  each_lane([&](int lane) { if (lane == 0) f(); });
}

// Hands `f` the index of each of `values` and its sum over the lanes, for one exchange a value.
template <int N, class F> inline void each_lane_sum(Lanes (&values)[N], F f) {
  UNROLLED for (int first = 0; first < N; first += 32) {
    Lanes held[32];
    UNROLLED for (int i = 0; i < 32; i++) held[i] = first + i < N ? values[first + i < N ? first + i : 0] : splat(0);
    UNROLLED for (int level = 0; level < 5; level++) {
      const int half = 16 >> level;
      const auto upper = by_lane([&](int lane) { return lane & half ? 1.f : 0.f; }) > 0.f;
      UNROLLED for (int i = 0; i < 16; i++) {
        if (i < half) held[i] = (upper ? held[i + half] : held[i]) + exchanged(upper ? held[i] : held[i + half], half);
      }
    }
    each_lane([&](int lane, float sum) { if (first + lane < N) f(first + lane, sum); }, held[0]);
  }
}

// `use(at, read(at))` from `begin` to `end`, with N reads under way at once.
template <int N, class Read, class Use> inline void overlapped(int begin, int end, Read read, Use use) {
  for (; begin + N <= end; begin += N) {
    decltype(read(0)) held[N];
    UNROLLED for (int i = 0; i < N; i++) held[i] = read(begin + i);
    UNROLLED for (int i = 0; i < N; i++) use(begin + i, held[i]);
  }
  for (; begin < end; begin++) use(begin, read(begin));
}

struct Pair { Lanes first, second; };
struct Triple { Lanes first, second, third; };

// A place that may be absent, and then reads as `otherwise`.
struct Optional {
  Rows rows;
  bool is_there;
  float otherwise;
  Optional(const Task& task, int place, int first_row, float otherwise = 0)
      : rows(task.rows(place) + first_row), is_there(task.has(place)), otherwise(otherwise) {}
  Lanes operator[](int row) const { return is_there ? rows[row] : splat(otherwise); }
};

// A warp's pixels of one channel of one block. A channel has `op.pieces` of these.
struct Piece {
  int channel, block, number, begin, end;

  Piece(const Op& op, int warp, Shape shape) {
    const int runs = op.pieces / op.blocks, length = divided_up(shape.pixels(), runs), run = digit(warp, runs);
    channel = digit(warp, shape.channels);
    block = warp;
    number = block * runs + run;
    begin = run * length;
    end = min(begin + length, shape.pixels());
  }

  // The first row of this channel and block.
  int plane(Shape shape) const { return (block * shape.channels + channel) * shape.pixels(); }
};

// Keeps a NaN.
inline Lanes rectified(Lanes value) { return value < 0.f ? splat(0) : value; }
