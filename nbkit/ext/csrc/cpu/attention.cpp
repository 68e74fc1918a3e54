// Graph attention on the CPU; families/attention.h has the formulas.
//
// A row is taken in runs of up to kRun edges. A run's scores go to a small buffer, where softmax
// is vector work whatever the heads and the width, and its features are read again from the cache.
// A row of several runs keeps a running maximum, and rescales its sums when that rises.
//
// Promises: one thread takes a row's edges in order, so the bits do not depend on the number of
// threads; a hub is summed run by run, so its error stays small; a thread's buffers do not grow
// with the graph.
#include <float.h>

#include <vector>

#include "../families/attention.h"
#include "attention_features.h"

namespace nb {

constexpr int kRun = 256;

// Zeros, aligned for the longest vector and with room for one more.
template <class T>
class Buffer {
 public:
  explicit Buffer(int64_t count) : lines_(count * sizeof(T) / sizeof(Line) + 2) {}
  operator T*() { return reinterpret_cast<T*>(lines_.data()); }

 private:
  struct alignas(64) Line {
    char bytes[64];
  };
  std::vector<Line> lines_;
};

// A row's weighted sum of the features at the other ends of its edges.
struct Sum {
  const Table table;
  const Loops loops;
  Buffer<float> recent, earlier;

  Sum(const Table& table, bool leaky)
      : table(table),
        loops(table.width, leaky),
        recent(table.heads * loops.sums_per_head),
        earlier(table.heads * loops.sums_per_head) {}

  // Between two runs.
  void set_aside(int64_t head, float scale) {
    for (int64_t f = head * loops.sums_per_head; f < (head + 1) * loops.sums_per_head; f++)
      earlier[f] = (earlier[f] + recent[f]) * scale, recent[f] = 0;
  }
  void set_aside() {
    for (int64_t head = 0; head < table.heads; head++) set_aside(head, 1);
  }

  // After the last of several runs.
  void take_back() {
    for (int64_t f = 0; f < table.heads * loops.sums_per_head; f++)
      recent[f] += earlier[f], earlier[f] = 0;
  }

  Value* row_of(Value* out, int64_t row) const { return out + row * table.heads * table.width; }
};

NB_INLINE Quad larger(Quad a, Quad b) { return a > b ? a : b; }

template <class Stored>
NB_INLINE Quad column(const Stored* const (&rows)[4], int64_t at) {
  return Quad{read<1>(rows[0] + at)[0], read<1>(rows[1] + at)[0], read<1>(rows[2] + at)[0],
              read<1>(rows[3] + at)[0]};
}

// One thread's work on the rows of one end.
class Worker {
 public:
  Worker(const AttentionArgs& args, bool by_source)
      : a(args),
        heads(a.heads),
        slots(a.rows.offsets[a.rows.count]),
        constant(float(a.constant)),
        zeros(heads * std::max(a.key_width, a.value_width)),
        own_keys{by_source ? a.key : a.query, zeros, heads, a.key_width},
        own_values{by_source ? a.value : a.gradient, zeros, heads, a.value_width},
        keys({by_source ? a.query : a.key, zeros, heads, a.key_width}, a.score == kGatv2),
        values({by_source ? a.gradient : a.value, zeros, heads, a.value_width}, false),
        weights(kRun / 4 * heads),
        changes(kRun / 4 * heads),
        slopes(a.score == kGat ? kRun / 4 * heads : 0),
        factors(a.factor ? kRun / 4 * heads : 0),
        per_head(heads),
        gat_sums(heads),
        key_scales(heads),
        ones(heads) {
    for (int64_t head = 0; head < heads; head++) key_scales[head] = constant, ones[head] = 1;
  }

  void attend(int64_t row) {
    const int64_t begin = a.rows.offsets[row], end = a.rows.offsets[row + 1];
    float* const normalizers = a.normalizers + row * heads * 2;
    // The highest score starts finite, so that a first run of only -inf adds 0 and not NaN.
    for (int64_t head = 0; head < heads; head++)
      normalizers[2 * head] = -FLT_MAX, per_head[head] = 0;
    for (int64_t slot = begin; slot < end; slot += kRun) {
      const Run run = run_of(a.others, slot, end);
      const int64_t quads = run.groups() * heads;
      score(row, run);
      for (int64_t head = 0; head < heads; head++) {
        const float before = normalizers[2 * head];
        Quad most = spread<4>(before);
        for (int64_t q = head; q < quads; q += heads) most = larger(weights[q], most);
        const float highest = std::max(std::max(most[0], most[1]), std::max(most[2], most[3]));
        for (int64_t q = head; q < quads; q += heads) weights[q] -= highest;
        normalizers[2 * head] = highest;
        if (slot == begin) continue;
        const float shrink = expf(before - highest);
        per_head[head] *= shrink, values.set_aside(head, shrink);
      }
      exponentiate(quads);
      add_up(weights, quads, per_head);
      if (a.factor) times_factor(run_of(a.rows.edges, slot, end), weights, nullptr);
      values.loops.add_weighted(values.table, run, weights, nullptr, 0, values.recent);
    }
    for (int64_t head = 0; head < heads; head++)
      normalizers[2 * head + 1] = per_head[head] = begin < end ? 1 / per_head[head] : 0;
    write_values(row, per_head, a.out);
  }

  // The scores' gradients need `expected`, so a row of several runs is read twice.
  void by_destination(int64_t row) {
    const int64_t begin = a.rows.offsets[row], end = a.rows.offsets[row + 1];
    float* const expected = a.expected + row * heads;
    for (int64_t head = 0; head < heads; head++) expected[head] = 0;
    for (int64_t slot = begin; slot < end; slot += kRun)
      add_up(changes, weigh_at_destination(row, slot, end), expected);
    for (int64_t slot = begin; slot < end; slot += kRun) {
      if (end - begin > kRun) weigh_at_destination(row, slot, end);
      const Run run = run_of(a.others, slot, end);
      for (int64_t q = 0; q < run.groups() * heads;)
        for (int64_t head = 0; head < heads; head++, q++) changes[q] -= weights[q] * expected[head];
      add_to_own(row, run, slot > begin);
    }
    write_own(row);
  }

  void by_source(int64_t row) {
    const int64_t begin = a.rows.offsets[row], end = a.rows.offsets[row + 1];
    for (int64_t slot = begin; slot < end; slot += kRun) {
      const Run run = run_of(a.others, slot, end);
      Quad* const reciprocals = changes;  // which is free until they have been used
      score(row, run);
      each_column(run, a.normalizers, 2, [&](int64_t q, int64_t head, auto& rows) {
        weights[q] -= column(rows, 2 * head), reciprocals[q] = column(rows, 2 * head + 1);
      });
      const int64_t quads = run.groups() * heads;
      exponentiate(quads);
      for (int64_t q = 0; q < quads; q++) weights[q] *= reciprocals[q];
      values.loops.products(values.table, run, own_values.row(row), nullptr, 1, changes);
      if (a.factor) {
        each_column(run_of(a.rows.edges, slot, end), a.factor, 1,
                    [&](int64_t q, int64_t head, auto& rows) {
                      factors[q] = column(rows, head), changes[q] *= factors[q];
                    });
      }
      each_column(run, a.expected, 1, [&](int64_t q, int64_t head, auto& rows) {
        changes[q] = weights[q] * (changes[q] - column(rows, head));
      });
      if (a.factor)
        for (int64_t q = 0; q < quads; q++) weights[q] *= factors[q];
      if (slot > begin) values.set_aside();
      values.loops.add_weighted(values.table, run, weights, nullptr, 0, values.recent);
      add_to_own(row, run, slot > begin);
    }
    write_values(row, ones, a.by_value);
    write_own(row);
  }

 private:
  Run run_of(const int32_t* index, int64_t slot, int64_t end) const {
    const int count = int(std::min<int64_t>(kRun, end - slot));
    return {index + slot, count, slot + count + kAhead <= slots ? kAhead : 0};
  }

  bool is_long(int64_t row) const { return a.rows.offsets[row + 1] - a.rows.offsets[row] > kRun; }

  // Calls use(quad, head, four rows) for a table with `width` numbers for each head.
  template <class Stored, class Use>
  void each_column(const Run& run, const Stored* table, int64_t width, Use use) {
    int64_t q = 0;
    for (int first = 0; first < run.count; first += 4) {
      const Stored* rows[4];
      NB_EACH(e, 4) {
        rows[e] = table + run.at(first + e) * heads * width;
        __builtin_prefetch(table + run.later(first + e) * heads * width);
      }
      for (int64_t head = 0; head < heads; head++) use(q++, head, rows);
    }
  }

  // Into `weights`. The edges that only fill up the last group get -inf.
  void score(int64_t row, const Run& run) {
    const Value* const own = own_keys.row(row);
    if (a.score == kGat) {
      each_column(run, keys.table.rows, 1, [&](int64_t q, int64_t head, auto& rows) {
        const Quad sum = column(rows, head) + read<1>(own + head)[0];
        slopes[q] = sum > 0 ? spread<4>(1) : spread<4>(constant);
        weights[q] = sum * slopes[q];
      });
    } else {
      keys.loops.products(keys.table, run, own, a.vector, constant, weights);
    }
    const Ints<4> is_edge = Ints<4>{0, 1, 2, 3} <= (run.count - 1) % 4;
    Quad* const last = weights + (run.groups() - 1) * heads;
    for (int64_t head = 0; head < heads; head++)
      last[head] = is_edge ? last[head] : spread<4>(-INFINITY);
  }

  void exponentiate(int64_t quads) {
    float* const numbers = reinterpret_cast<float*>(&weights[0]);
    for (int64_t i = 0; i < 4 * quads; i += kLanes)
      store(numbers + i, exponential(load<Floats<kLanes>>(numbers + i)));
  }

  void add_up(const Quad* numbers, int64_t quads, float* sums) const {
    for (int64_t head = 0; head < heads; head++) {
      Quad sum = {};
      for (int64_t q = head; q < quads; q += heads) sum += numbers[q];
      sums[head] += total<4>(sum);
    }
  }

  // `before`, if given, gets the numbers as they were.
  void times_factor(const Run& edges, Quad* numbers, Value* before) {
    for (int e = 0; before && e < edges.count; e++) {
      __builtin_prefetch(before + edges.later(e) * heads, 1);
      for (int64_t head = 0; head < heads; head++)
        write<1>(before + edges.at(e) * heads + head,
                 Floats<1>{numbers[e / 4 * heads + head][e % 4]});
    }
    each_column(edges, a.factor, 1,
                [&](int64_t q, int64_t head, auto& rows) { numbers[q] *= column(rows, head); });
  }

  // Leaves weight * change in `changes`, and returns the number of quads.
  int64_t weigh_at_destination(int64_t row, int64_t slot, int64_t end) {
    const Run run = run_of(a.others, slot, end);
    const int64_t quads = run.groups() * heads;
    const float* const normalizers = a.normalizers + row * heads * 2;
    score(row, run);
    for (int64_t q = 0; q < quads;)
      for (int64_t head = 0; head < heads; head++, q++) weights[q] -= normalizers[2 * head];
    values.loops.products(values.table, run, own_values.row(row), nullptr, 1, changes);
    exponentiate(quads);
    for (int64_t q = 0; q < quads;)
      for (int64_t head = 0; head < heads; head++, q++)
        weights[q] *= normalizers[2 * head + 1], changes[q] *= weights[q];
    if (a.factor) times_factor(run_of(a.rows.edges, slot, end), changes, a.by_factor);
    return quads;
  }

  // From the scores' gradients in `changes`.
  void add_to_own(int64_t row, const Run& run, bool follows_a_run) {
    if (a.score == kGat) {
      const int64_t quads = run.groups() * heads;
      for (int64_t q = 0; q < quads; q++) changes[q] *= slopes[q];
      return add_up(changes, quads, gat_sums);
    }
    if (follows_a_run) keys.set_aside();
    keys.loops.add_weighted(keys.table, run, changes, own_keys.row(row), constant, keys.recent);
  }

  void write_own(int64_t row) {
    Value* const out = keys.row_of(a.by_own, row);
    if (a.score == kGat) {
      for (int64_t head = 0; head < heads; head++)
        write<1>(out + head, Floats<1>{std::exchange(gat_sums[head], 0.0f)});
      return;
    }
    float* shares = nullptr;
    // A node without edges adds nothing to the vector's gradient, even if it holds NaN.
    const Value* own = a.rows.offsets[row] < a.rows.offsets[row + 1] ? own_keys.row(row) : zeros;
    if (a.score == kGatv2) {
      shares = a.vector_shares + row / a.rows_per_share * heads * a.key_width;
      if (row % a.rows_per_share == 0) std::fill_n(shares, heads * a.key_width, 0.0f);
    }
    if (is_long(row)) keys.take_back();
    keys.loops.write_sums(keys.table, keys.recent, key_scales, a.vector, own, shares, out);
  }

  void write_values(int64_t row, const float* scales, Value* out) {
    if (is_long(row)) values.take_back();
    values.loops.write_sums(values.table, values.recent, scales, nullptr, nullptr, nullptr,
                            values.row_of(out, row));
  }

  const AttentionArgs a;
  const int64_t heads, slots;
  const float constant;
  Buffer<Value> zeros;
  const Table own_keys, own_values;  // at this end: query and gradient, or key and value
  Sum keys, values;                  // the same at the other end
  Buffer<Quad> weights, changes, slopes, factors;
  Buffer<float> per_head, gat_sums, key_scales, ones;
};

static int each_row(const AttentionArgs& a, const Place& on, void (Worker::*work)(int64_t)) {
  const int64_t features = a.heads * (a.key_width + a.value_width);
  const bool large = (a.rows.offsets[a.rows.count] + a.rows.count) * features > kWorthThreads;
#pragma omp parallel num_threads(on.threads) if (large)
  {
    Worker worker(a, work == &Worker::by_source);
#pragma omp for schedule(dynamic)
    for (int64_t first = 0; first < a.rows.count; first += a.rows_per_share)
      for (int64_t row = first; row < std::min(first + a.rows_per_share, a.rows.count); row++)
        (worker.*work)(row);
  }
  return 0;
}

}  // namespace nb

int nb_attend(const AttentionArgs* args, const Place* on) {
  return nb::each_row(*args, *on, &nb::Worker::attend);
}

int nb_attention_by_destination(const AttentionArgs* args, const Place* on) {
  return nb::each_row(*args, *on, &nb::Worker::by_destination);
}

int nb_attention_by_source(const AttentionArgs* args, const Place* on) {
  return nb::each_row(*args, *on, &nb::Worker::by_source);
}
