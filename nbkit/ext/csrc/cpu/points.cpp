// knn and radius on the CPU; families/points.h has the contract.
//
// Each cloud gets a k-d tree whose leaves hold kLeaf points, stored coordinate by coordinate, so a
// leaf's distances are a few vector operations. With many coordinates the tree prunes nothing, and
// the search becomes a vectorized scan.
//
// A distance is summed in the order of the coordinates with no fused multiply-add, as the reference
// sums it, so both agree on which side of a radius a point lies.
#ifdef __clang__
#pragma clang fp contract(off)
#else
#pragma GCC optimize("fp-contract=off")
#endif

#include "../families/points.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace {

constexpr int64_t kLeaf = 32;
constexpr int64_t kFewQueries = 256;  // too few to wake other threads for

template <class T>
bool is_finite(const T* point, int64_t width) {
  return std::all_of(point, point + width, [](T value) { return std::isfinite(value); });
}

// A node is a range of leaves. It splits at its middle leaf, under whose number the plane is kept.
template <class T>
class Tree {
 public:
  void build(const T* points, int64_t begin, int64_t end, int64_t width) {
    points_ = points;
    width_ = width;
    rows_.reserve(end - begin);
    for (int64_t row = begin; row < end; ++row) {
      if (is_finite(points + row * width, width)) rows_.push_back(row);
    }
    planes_.resize((rows_.size() + kLeaf - 1) / kLeaf);
    leaves_.resize(planes_.size() * width * kLeaf);
    if (!rows_.empty()) split(0, planes_.size());
  }

  // Calls visit(rows, distances, count) for each leaf that may hold a point within `reach`, nearer
  // leaves first. Distances are squared, and `visit` may lower `reach`.
  template <class Visit>
  void search(const T* query, const T& reach, Visit visit) const {
    if (!rows_.empty() && is_finite(query, width_)) descend(0, planes_.size(), query, reach, visit);
  }

 private:
  struct Plane {
    int64_t axis;
    T at;
  };

  T coordinate(int64_t row, int64_t axis) const { return points_[row * width_ + axis]; }
  int64_t start_of(int64_t leaf) const { return std::min<int64_t>(leaf * kLeaf, rows_.size()); }

  int64_t widest_axis(const int64_t* begin, const int64_t* end) const {
    const int64_t step = 1 + (end - begin) / kLeaf;  // a sample will do
    int64_t widest = 0;
    T most = 0;
    for (int64_t axis = 0; axis < width_; ++axis) {
      T low = coordinate(*begin, axis), high = low;
      for (int64_t i = step; i < end - begin; i += step) {
        low = std::min(low, coordinate(begin[i], axis));
        high = std::max(high, coordinate(begin[i], axis));
      }
      if (high - low > most) most = high - low, widest = axis;
    }
    return widest;
  }

  void split(int64_t first, int64_t last) {
    int64_t *begin = rows_.data() + start_of(first), *end = rows_.data() + start_of(last);
    if (last - first == 1) {
      for (int64_t i = 0; i < end - begin; ++i) {
        for (int64_t axis = 0; axis < width_; ++axis) {
          leaves_[(first * width_ + axis) * kLeaf + i] = coordinate(begin[i], axis);
        }
      }
      return;
    }
    const int64_t middle = (first + last) / 2, axis = widest_axis(begin, end);
    int64_t* median = rows_.data() + start_of(middle);
    std::nth_element(begin, median, end, [&](int64_t a, int64_t b) {
      return coordinate(a, axis) < coordinate(b, axis);
    });
    planes_[middle] = {axis, coordinate(*median, axis)};
    split(first, middle);
    split(middle, last);
  }

  template <class Visit>
  void descend(int64_t first, int64_t last, const T* query, const T& reach, Visit& visit) const {
    if (last - first == 1) {
      T distances[kLeaf] = {};
      const T* leaf = leaves_.data() + first * width_ * kLeaf;
      for (int64_t axis = 0; axis < width_; ++axis, leaf += kLeaf) {
#pragma omp simd
        for (int64_t i = 0; i < kLeaf; ++i) {
          const T step = query[axis] - leaf[i];
          distances[i] += step * step;
        }
      }
      visit(rows_.data() + start_of(first), distances, start_of(last) - start_of(first));
      return;
    }
    const int64_t middle = (first + last) / 2;
    const T step = query[planes_[middle].axis] - planes_[middle].at;
    const bool is_left = step < 0;
    descend(is_left ? first : middle, is_left ? middle : last, query, reach, visit);
    if (step * step <= reach) {
      descend(is_left ? middle : first, is_left ? last : middle, query, reach, visit);
    }
  }

  const T* points_ = nullptr;
  int64_t width_ = 0;
  std::vector<int64_t> rows_;
  std::vector<Plane> planes_;
  std::vector<T> leaves_;  // [leaf, axis, kLeaf]
};

template <class T>
class Knn {
 public:
  int64_t operator()(const SearchArgs& a, const Tree<T>& tree, const T* query, int64_t q) {
    int64_t *best = a.found + a.offsets[q], count = 0;
    nearness_.resize(a.most);
    T reach = std::numeric_limits<T>::max();
    tree.search(query, reach, [&](const int64_t* rows, const T* distances, int64_t size) {
      for (int64_t i = 0; i < size; ++i) {
        if (distances[i] > reach) continue;
        auto beats = [&](int64_t place) {
          return distances[i] < nearness_[place] ||
                 (distances[i] == nearness_[place] && rows[i] < best[place]);
        };
        if (count < a.most) {
          ++count;
        } else if (!beats(count - 1)) {
          continue;
        }
        int64_t place = count - 1;
        for (; place > 0 && beats(place - 1); --place) {
          nearness_[place] = nearness_[place - 1];
          best[place] = best[place - 1];
        }
        nearness_[place] = distances[i];
        best[place] = rows[i];
        if (count == a.most) reach = nearness_[count - 1];
      }
    });
    return count;
  }

 private:
  std::vector<T> nearness_;
};

template <class T>
class Radius {
 public:
  int64_t operator()(const SearchArgs& a, const Tree<T>& tree, const T* query, int64_t q) {
    const T reach = static_cast<T>(a.r_squared);
    const int64_t skipped = a.skip_same_row ? q : -1;
    int64_t count = 0;
    tree.search(query, reach, [&](const int64_t* rows, const T* distances, int64_t size) {
      if (static_cast<int64_t>(near_.size()) < count + size) near_.resize(2 * (count + size));
      int64_t* next = near_.data() + count;
      for (int64_t i = 0; i < size; ++i) {  // no branch, which would be a coin toss
        *next = rows[i];
        next += (distances[i] < reach) & (rows[i] != skipped);
      }
      count = next - near_.data();
    });
    const int64_t kept = std::min({count, a.most, a.offsets[q + 1] - a.offsets[q]});
    std::nth_element(near_.data(), near_.data() + kept, near_.data() + count);
    std::sort(near_.data(), near_.data() + kept);
    std::copy_n(near_.data(), kept, a.found + a.offsets[q]);
    return std::min(count, a.most);
  }

 private:
  std::vector<int64_t> near_;
};

template <class T, class Search>
int search_all(const SearchArgs& a, const Place& place) {
  const auto *points = static_cast<const T*>(a.points), *queries = static_cast<const T*>(a.queries);
  const int64_t first = a.query_ptr[0], last = a.query_ptr[a.clouds];
  std::vector<Tree<T>> trees(a.clouds);
#pragma omp parallel num_threads(place.threads) if (last - first > kFewQueries)
  {
#pragma omp for schedule(dynamic)
    for (int64_t cloud = 0; cloud < a.clouds; ++cloud) {
      trees[cloud].build(points, a.ptr[cloud], a.ptr[cloud + 1], a.width);
    }
    Search search;
#pragma omp for schedule(dynamic, 64)
    for (int64_t q = first; q < last; ++q) {
      const int64_t* next = std::upper_bound(a.query_ptr, a.query_ptr + a.clouds, q);
      a.counts[q] = search(a, trees[next - a.query_ptr - 1], queries + q * a.width, q);
    }
  }
  return 0;
}

template <template <class> class Search>
int in_either_type(const SearchArgs& a, const Place& place) {
  return a.is_double ? search_all<double, Search<double>>(a, place)
                     : search_all<float, Search<float>>(a, place);
}

}  // namespace

int nb_knn(const SearchArgs* args, const Place* place) { return in_either_type<Knn>(*args, *place); }

int nb_radius(const SearchArgs* args, const Place* place) {
  return in_either_type<Radius>(*args, *place);
}
