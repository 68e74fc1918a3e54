// The model's copies and vector instructions. kernel_operator.h includes this.
#pragma once

namespace model {

// dst[i] = formula(sources[i]...). Whatever is computed from padding is padding.
template <typename T, typename Formula, typename... Sources>
void elementwise(const AscendC::LocalTensor<T>& dst, int32_t count, Formula formula,
                 const Sources&... sources) {
  [[maybe_unused]] const auto partly_overlaps = [&](const auto& source) {
    const size_t gap = std::max(dst.start, source.start) - std::min(dst.start, source.start);
    return source.buffer == dst.buffer && gap > 0 && gap < count * sizeof(T);
  };
  require(!(partly_overlaps(sources) || ...), "operands overlap in part");
  const auto to = dst.use(Unit::kVector, count);
  [&](const auto... from) {
    for (int32_t i = 0; i < count; ++i)
      to.put(i, formula(from.get(i)...), (from.is_set(i) && ...));
  }(sources.use(Unit::kVector, count)...);
}

}  // namespace model

namespace AscendC {

struct DataCopyExtParams {
  uint16_t blockCount;
  uint32_t blockLen, srcStride, dstStride, rsv;

  template <typename T>
  int64_t elements() const {
    model::require(blockCount <= 4095 && !srcStride && !dstStride, "a bad blockCount or stride");
    model::require(blockLen <= 2097151 && blockLen % sizeof(T) == 0, "a bad blockLen");
    ++model_state.copies[model::core];
    return blockLen / sizeof(T);
  }
};

template <typename T>
struct DataCopyPadExtParams {
  bool isPad;
  uint8_t leftPadding, rightPadding;
  T paddingValue;
};

template <typename T>
void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
                 const DataCopyExtParams& copy, const DataCopyPadExtParams<T>& pad) {
  model::require(!pad.leftPadding && !pad.rightPadding, "the model adds no padding");
  model::require(copy.blockCount == 1, "the model reads one block at a time");
  const int64_t count = copy.elements<T>(), whole = (copy.blockLen + 31) / 32 * 32 / sizeof(T);
  const auto to = dst.use(model::Unit::kCopyIn, whole);  // the last 32 bytes are written in full
  const T* from = src.reach(count);
  model::read_global(from, copy.blockLen);
  for (int64_t i = 0; i < whole; ++i) {
    model::require(!to.is_set(i), "two copies to one address, with no barrier");
    to.put(i, from[i < count ? i : 0], i < count);
  }
}

template <typename T>
void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src,
                 const DataCopyExtParams& copy) {
  // In the UB each block is padded to 32 bytes, and in global memory they are packed.
  const int64_t count = copy.elements<T>(), pitch = (copy.blockLen + 31) / 32 * 32 / sizeof(T);
  const auto from = src.use(model::Unit::kCopyOut, (copy.blockCount - 1) * pitch + count);
  T* to = dst.reach(copy.blockCount * count);
  model::write_global(to, copy.blockCount * copy.blockLen);
  for (int64_t i = 0; i < copy.blockCount * count; ++i) {
    const int64_t place = i / count * pitch + i % count;
    model::require(from.is_set(place), "a result depends on memory that was never set");
    to[i] = from.get(place);
  }
}

template <typename T>
void Duplicate(const LocalTensor<T>& dst, const T& value, const int32_t& count) {
  static_assert(sizeof(T) == 2 || sizeof(T) == 4);
  model::elementwise(dst, count, [=] { return value; });
}

// Arithmetic is declared for float alone: the chip has none for double or bfloat16.
using FloatTensor = LocalTensor<float>;

#define MODEL_BINARY(Name, formula)                                                   \
  inline void Name(const FloatTensor& dst, const FloatTensor& x, const FloatTensor& y, \
                   const int32_t& count) {                                            \
    model::elementwise(dst, count, [](float a, float b) { return formula; }, x, y);   \
  }
MODEL_BINARY(Add, a + b)
MODEL_BINARY(Sub, a - b)
MODEL_BINARY(Mul, a* b)
MODEL_BINARY(Div, a / b)
MODEL_BINARY(Max, a > b ? a : b)  // with NaN, undocumented: here it depends on the order
#undef MODEL_BINARY

inline void Exp(const FloatTensor& dst, const FloatTensor& x, const int32_t& count) {
  model::elementwise(dst, count, [](float a) { return std::exp(a); }, x);
}

inline void Muls(const FloatTensor& dst, const FloatTensor& x, const float& scalar,
                 const int32_t& count) {
  model::elementwise(dst, count, [=](float a) { return a * scalar; }, x);
}

inline void Axpy(const FloatTensor& dst, const FloatTensor& x, const float& scalar,
                 const int32_t& count) {
  model::elementwise(dst, count, [=](float sum, float a) { return sum + a * scalar; }, dst, x);
}

inline void ReduceSum(const FloatTensor& dst, const FloatTensor& x, const FloatTensor& work,
                      const int32_t count) {
  const auto from = x.use(model::Unit::kVector, count);
  const int32_t needed = ((count + 63) / 64 + 7) / 8 * 8;
  const auto spoilt = work.use(model::Unit::kVector, needed);
  float sum = 0;
  bool set = true;
  for (int32_t i = 0; i < count; ++i) sum += from.get(i), set &= from.is_set(i);
  for (int32_t i = 0; i < needed; ++i) spoilt.put(i, 0, false);
  // The manual asks for 4 bytes' alignment, but for these counts a 950 with CANN 9.1 needs 32.
  const size_t alignment = count > 64 && count <= 256 ? 32 : sizeof(float);
  dst.use(model::Unit::kVector, 1, alignment).put(0, sum, set);
}

inline void Compare(const LocalTensor<uint8_t>& dst, const FloatTensor& x, const FloatTensor& y,
                    CMPMODE mode, uint32_t count) {
  model::require(count * sizeof(float) % 256 == 0, "Compare takes multiples of 256 bytes");
  const auto a = x.use(model::Unit::kVector, count), b = y.use(model::Unit::kVector, count);
  const auto to = dst.use(model::Unit::kVector, count / 8);
  for (uint32_t byte = 0; byte < count / 8; ++byte) {
    uint8_t bits = 0;
    bool set = true;
    for (uint32_t i = 8 * byte; i < 8 * byte + 8; ++i) {
      bits |= (mode == CMPMODE::GT ? a.get(i) > b.get(i) : a.get(i) >= b.get(i)) << i % 8;
      set &= a.is_set(i) && b.is_set(i);
    }
    to.put(byte, bits, set);
  }
}

inline void Select(const FloatTensor& dst, const LocalTensor<uint8_t>& mask, const FloatTensor& x,
                   const FloatTensor& y, SELMODE, uint32_t count) {
  const auto bits = mask.use(model::Unit::kVector, (count + 7) / 8);
  for (uint32_t byte = 0; byte < (count + 7) / 8; ++byte)
    model::require(bits.is_set(byte), "a result depends on memory that was never set");
  uint32_t i = 0;
  const auto pick = [&](uint32_t a, uint32_t b) {
    const bool first = bits.get(i / 8) >> i % 8 & 1;
    return ++i, first ? a : b;
  };
  model::elementwise(dst.ReinterpretCast<uint32_t>(), count, pick, x.ReinterpretCast<uint32_t>(),
                     y.ReinterpretCast<uint32_t>());
}

}  // namespace AscendC
