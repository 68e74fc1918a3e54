// Neighbour sampling on the CPU; families/sampling.h has the contracts.
//
// Threads take chunks of rows. A chunk's slots are all picked and prefetched before any is followed,
// so that its cache misses overlap. One thread relabels, since numbers go by first appearance.
#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "../sampling.h"

using namespace nb;

namespace {

constexpr int64_t kChunk = 128;           // rows
constexpr int64_t kWorthThreads = 1024;   // rows
constexpr int64_t kAhead = 16;            // nodes whose place in the hash table is prefetched
constexpr int64_t kSteps = kRefused - 1;  // of a random fraction

template <class Candidates>
void count_rows(const PickArgs& a, const Place* on, Candidates candidates) {
#pragma omp parallel for schedule(dynamic, 4 * kChunk) num_threads(on->threads) \
    if (a.rows > kWorthThreads)
  for (int64_t row = 0; row < a.rows; row++) a.starts[row + 1] = picks_among(a, candidates(row));
  a.starts[0] = 0;
  for (int64_t row = 0; row < a.rows; row++) a.starts[row + 1] += a.starts[row];
}

NB_INLINE void prefetch_at(const Vector& vector, int64_t i) {
  __builtin_prefetch(static_cast<const char*>(vector.data) + i * vector.bytes, 0, 2);
}

template <class Picker>
void pick_rows(const PickArgs* args, const Place* on) {
  if (args->starts[args->rows] >= kRefused) return;
#pragma omp parallel num_threads(on->threads) if (args->rows > kWorthThreads)
  {
    const PickArgs a = *args;
    Picker pick;
#pragma omp for schedule(dynamic)
    for (int64_t first = 0; first < a.rows; first += kChunk) {
      const int64_t last = std::min(first + kChunk, a.rows), end = a.starts[last];
      for (int64_t row = first; row < last; row++) {
        pick(a, row);
        for (int64_t e = a.starts[row]; e < a.starts[row + 1]; e++) {
          prefetch_at(a.neighbors, a.edges[e]);
          if (a.edge_ids.data) prefetch_at(a.edge_ids, a.edges[e]);
        }
      }
      for (int64_t e = a.starts[first]; e < end; e++) follow(a, e);
    }
  }
}

struct Uniformly {
  void operator()(const PickArgs& a, int64_t row) const { pick_uniformly(a, row); }
};

// Negative if the edge has no weight, or one that is negative or not finite.
NB_INLINE double weight_at(const PickArgs& a, int64_t slot) {
  const Vector& all = a.weights;
  if (!all.data) return 1;
  const int64_t id = edge_id(a, slot);
  if (id < 0 || id >= all.length) return -1;
  const double weight = all.bytes == 4   ? static_cast<const float*>(all.data)[id]
                        : all.bytes == 8 ? static_cast<const double*>(all.data)[id]
                                         : static_cast<const uint8_t*>(all.data)[id];
  return weight == 0 ? a.zero_weight : weight < INFINITY ? weight : -1;
}

NB_INLINE double fraction(const PickArgs& a, int64_t row, int64_t j) {
  return (double(draw_for(a, row, j, kSteps)) + 0.5) * (1.0 / kSteps);
}

// Quickselect, which partitions without branching on the values. It overwrites them.
double nth_smallest(double* values, int64_t size, int64_t n) {
  const auto move_to_front = [](double* from, int64_t count, auto belongs) {
    int64_t moved = 0;
    for (int64_t i = 0; i < count; i++) {
      const double value = from[i];
      from[i] = from[moved];
      from[moved] = value;
      moved += belongs(value);
    }
    return moved;
  };
  for (;;) {
    const double pivot = values[size / 2];
    int64_t ahead = move_to_front(values, size, [=](double x) { return x < pivot; });
    if (n < ahead) {
      size = ahead;
      continue;
    }
    ahead += move_to_front(values + ahead, size - ahead, [=](double x) { return x == pivot; });
    if (n < ahead) return pivot;
    values += ahead, size -= ahead, n -= ahead;
  }
}

class ByWeight {
 public:
  void operator()(const PickArgs& a, int64_t row) {
    const int64_t first = a.starts[row], count = a.starts[row + 1] - first;
    if (count == 0) return;
    std::fill_n(a.owners + first, count, row);
    const Slots slots = slots_of(a, row);
    if (int64_t(entries_.size()) < slots.degree) entries_.resize(slots.degree);
    size_ = 0;
    for (int64_t slot = slots.begin; slot < slots.begin + slots.degree; slot++) {
      entries_[size_] = {weight_at(a, slot), slot};
      size_ += entries_[size_].first > 0;
    }
    if (a.replace && a.fanout >= 0) with_replacement(a, row, a.edges + first, count);
    else race(a, row, a.edges + first, count);
  }

 private:
  using Entry = std::pair<double, int64_t>;  // at first a weight, and a slot
  std::vector<Entry> entries_;               // the row's edges of positive weight
  int64_t size_ = 0;
  std::vector<double> times_;

  // The weights are laid end to end, and uniform points fall on them.
  void with_replacement(const PickArgs& a, int64_t row, int64_t* picks, int64_t count) {
    Entry *first = entries_.data(), *last = first + size_ - 1;
    for (Entry* entry = first; entry < last; entry++) entry[1].first += entry->first;
    for (int64_t j = 0; j < count; j++)
      picks[j] = std::lower_bound(first, last, Entry(fraction(a, row, j) * last->first, 0))->second;
  }

  // Each edge runs an exponential clock at the rate of its weight, and the first to ring are picked
  // (Efraimidis and Spirakis).
  void race(const PickArgs& a, int64_t row, int64_t* picks, int64_t count) {
    const int64_t begin = slots_of(a, row).begin;
    if (size_ > count) {
      times_.resize(entries_.size());
      for (int64_t i = 0; i < size_; i++)
        times_[i] = entries_[i].first =
            -std::log(1 - fraction(a, row, entries_[i].second - begin)) / entries_[i].first;
      const double latest = nth_smallest(times_.data(), size_, count - 1);
      int64_t kept = 0, ties = count;  // the room that is left for times equal to the latest
      for (int64_t i = 0; i < size_; i++) ties -= entries_[i].first < latest;
      for (int64_t i = 0; i < size_; i++) {
        const double time = entries_[i].first;
        entries_[kept] = entries_[i];
        kept += (time < latest) | (time == latest && ties-- > 0);
      }
    }
    for (int64_t j = 0; j < count; j++) picks[j] = entries_[j].second;
  }
};

// The table has a place for every node up to the highest.
int64_t relabel_directly(const RelabelArgs a, int64_t count, uint64_t highest) {
  std::fill_n(a.table, highest + 1, -1);
  for (int64_t i = a.known - 1; i >= 0; i--) a.table[a.nodes[i]] = int32_t(i);
  int64_t size = a.known;
  for (int64_t e = 0; e < count; e++) {  // with no branch, since none could be predicted
    const int64_t node = a.found[e], old = a.table[node], is_new = old < 0;
    const int64_t label = old + is_new * (size + 1);
    a.nodes[size] = node;
    a.table[node] = int32_t(label);
    a.found[e] = label;
    size += is_new;
  }
  return size;
}

int64_t relabel_by_hash(const RelabelArgs a, int64_t count) {
  const auto place_of = [&a](int64_t node, int64_t root) -> int32_t& {
    for (int64_t at = home_of(a, node, root);; at = (at + 1) & (a.capacity - 1)) {
      int32_t& label = a.table[at];
      if (label < 0 || (a.nodes[label] == node && (!a.roots || a.roots[label] == root)))
        return label;
    }
  };
  const auto root_of = [&a](int64_t e) { return a.roots ? a.found_roots[e] : 0; };
  std::fill_n(a.table, a.capacity, -1);
  for (int64_t i = a.known - 1; i >= 0; i--)
    place_of(a.nodes[i], a.roots ? a.roots[i] : 0) = int32_t(i);
  int64_t size = a.known;
  for (int64_t e = 0; e < count; e++) {
    const int64_t soon = std::min(e + kAhead, count - 1);
    __builtin_prefetch(a.table + home_of(a, a.found[soon], root_of(soon)));
    int32_t& label = place_of(a.found[e], root_of(e));
    if (label < 0) {
      a.nodes[size] = a.found[e];
      if (a.roots) a.roots[size] = root_of(e);
      label = int32_t(size++);
    }
    a.found[e] = label;
  }
  return size;
}

}  // namespace

int nb_count_edges(const PickArgs* args, const Place* on) {
  const PickArgs a = *args;
  count_rows(a, on, [&a](int64_t row) { return slots_of(a, row).degree; });
  return 0;
}

int nb_count_weighted_edges(const PickArgs* args, const Place* on) {
  const PickArgs a = *args;
  count_rows(a, on, [&a](int64_t row) {
    const Slots slots = slots_of(a, row);
    if (slots.degree == kRefused) return kRefused;
    int64_t positive = 0;
    for (int64_t slot = slots.begin; slot < slots.begin + slots.degree; slot++) {
      const double weight = weight_at(a, slot);
      if (weight < 0) return kRefused;
      positive += weight > 0;
    }
    return positive;
  });
  return 0;
}

int nb_pick_edges(const PickArgs* args, const Place* on) {
  pick_rows<Uniformly>(args, on);
  return 0;
}

int nb_pick_weighted_edges(const PickArgs* args, const Place* on) {
  pick_rows<ByWeight>(args, on);
  return 0;
}

int nb_relabel(const RelabelArgs* args, const Place*) {
  const RelabelArgs a = *args;
  const int64_t count = a.count ? *a.count : a.room;
  if (count > a.room) {
    *a.sizes = -1;
    return 0;
  }
  uint64_t bits = 0;  // of all the nodes together: a cheap bound on the highest
  for (int64_t i = 0; i < a.known; i++) bits |= uint64_t(a.nodes[i]);
  for (int64_t e = 0; e < count; e++) bits |= uint64_t(a.found[e]);
  const bool fits = !a.roots && bits < uint64_t(a.capacity);
  *a.sizes = (count << 32) + (fits ? relabel_directly(a, count, bits) : relabel_by_hash(a, count));
  return 0;
}
