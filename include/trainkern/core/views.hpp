#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <type_traits>
#include <utility>

#include "trainkern/core/mdspan.hpp"
#include "trainkern/core/types.hpp"

namespace trainkern {
namespace detail {

template <class Source>
auto pointer_of(Source& source) -> decltype(source.data());
template <Mdspan Source>
auto pointer_of(Source& source) -> typename Source::element_type*;

template <class Source>
using ElementOf = std::remove_pointer_t<decltype(detail::pointer_of(std::declval<Source&>()))>;

/// Source has elements that a T* may point to: they are T, or T adds const.
template <class Source, class T>
concept Holds = std::same_as<ElementOf<Source>, T> || std::same_as<const ElementOf<Source>, T>;

template <class Source>
concept EigenDense = requires(Source& source) {
  source.innerStride();
  source.data();
};

template <class Source>
concept Container = !EigenDense<Source> && requires(Source & source) {
  typename std::remove_cvref_t<Source>::value_type;
  { source.begin() } -> std::contiguous_iterator;
  source.size();
};

template <class Source>
inline constexpr bool is_span = false;
template <class T, std::size_t N>
inline constexpr bool is_span<std::span<T, N>> = true;

/// A view of it would dangle at the end of the statement.
template <class Source, class Plain = std::remove_cvref_t<Source>>
concept OwningTemporary =
    !std::is_lvalue_reference_v<Source> &&
    ((Container<Source> && !is_span<Plain>) || std::is_base_of_v<Eigen::PlainObjectBase<Plain>, Plain>);

/// The result of Parameter::edit(), which ends with its statement. A view of T that outlived it could write unseen.
template <class Source, class T>
concept TemporaryEdit = !std::is_const_v<T> && !std::is_lvalue_reference_v<Source> && Source::views_need_a_name;

template <class T, class Plain>
using ConstLike = std::conditional_t<std::is_const_v<T>, const Plain, Plain>;

}  // namespace detail

/// rows x cols elements that the caller owns. A row is contiguous, and rows lie `row_stride` elements apart.
///
/// `{}` is the absent view. Constructors throw Error on a negative size, null data or rows that overlap.
template <class T>
class MatrixView {
 public:
  MatrixView() = default;
  MatrixView(T* data, Index rows, Index cols) : MatrixView(data, rows, cols, cols) {}
  MatrixView(T* data, Index rows, Index cols, Index row_stride)
      : data_(data), rows_(rows), cols_(cols), row_stride_(rows > 1 && cols > 0 ? row_stride : cols), given_(true) {
    if (rows < 0 || cols < 0) detail::fail("MatrixView", "the shape ", rows, " x ", cols, " is negative");
    if (row_stride_ < cols)
      detail::fail("MatrixView", "row_stride is ", row_stride, ", but a row has ", cols, " elements");
    if (data == nullptr && rows > 0 && cols > 0)
      detail::fail("MatrixView", "data is null, but the shape is ", rows, " x ", cols);
  }

  /// From a row-major Eigen matrix, map or block.
  template <detail::EigenDense Source>
  requires detail::Holds<Source, T> &&(!detail::OwningTemporary<Source>)MatrixView(Source&& source)
      : MatrixView(source.data(), source.rows(), source.cols(), source.rowStride()) {
    using Plain = std::remove_cvref_t<Source>;
    static_assert(Plain::IsRowMajor || Plain::ColsAtCompileTime == 1,
                  "trainkern takes row-major matrices, such as trainkern::Matrix<T>. With a column-major one, "
                  "keep one sample per column and pass m.transpose()");
    check_row(source.colStride());
  }

  /// From an mdspan of rows x cols.
  template <detail::MdspanOfRank<2> Source>
  requires detail::Holds<Source, T> MatrixView(const Source& source)
      : MatrixView(detail::first_element(source), detail::extent_of(source, 0), detail::extent_of(source, 1)) {
    check_row(detail::stride_of(source, 1));
    *this = MatrixView(data_, rows_, cols_, detail::stride_of(source, 0));
  }

  template <class Mutable>
  requires std::same_as<const Mutable, T> &&(!std::same_as<Mutable, T>)MatrixView(const MatrixView<Mutable>& other)
      : data_(other.data()),
        rows_(other.rows()),
        cols_(other.cols()),
        row_stride_(other.row_stride()),
        given_(other.given()) {}

  template <detail::TemporaryEdit<T> Source>
  MatrixView(Source&&) = delete;  // name the edit first: const auto w = parameter.edit();
  template <detail::TemporaryEdit<T> Source>
  MatrixView& operator=(Source&&) = delete;  // name the edit first: const auto w = parameter.edit();

  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE bool given() const { return given_; }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE T* data() const { return data_; }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index rows() const { return rows_; }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index cols() const { return cols_; }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index row_stride() const { return row_stride_; }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index size() const { return rows_ * cols_; }

  /// Indices are not checked.
  TRAINKERN_DETAIL_HOST_DEVICE T& operator()(Index r, Index c) const { return data_[r * row_stride_ + c]; }
  [[nodiscard]] auto row(Index r) const;

  /// An Eigen::Map of the same elements.
  [[nodiscard]] auto eigen() const {
    using Plain = detail::ConstLike<T, Matrix<std::remove_const_t<T>>>;
    return Eigen::Map<Plain, Eigen::Unaligned, Eigen::OuterStride<>>(data_, rows_, cols_,
                                                                     Eigen::OuterStride<>(row_stride_));
  }

 private:
  void check_row(Index stride) const {
    if (rows_ > 0 && cols_ > 1 && stride != 1)
      detail::fail("MatrixView", "a row must be contiguous, but its elements lie ", stride, " apart");
  }

  T* data_ = nullptr;
  Index rows_ = 0, cols_ = 0, row_stride_ = 0;
  bool given_ = false;
};

/// `size` contiguous elements that the caller owns.
///
/// `{}` is the absent view. Constructors throw Error on a negative size, null data or a source with gaps.
template <class T>
class VectorView {
 public:
  VectorView() = default;
  VectorView(T* data, Index size) : data_(data), size_(size), given_(true) {
    if (size < 0) detail::fail("VectorView", "the size ", size, " is negative");
    if (data == nullptr && size > 0) detail::fail("VectorView", "data is null, but the size is ", size);
  }

  /// From a std::vector, std::array or std::span.
  template <detail::Container Source>
  requires detail::Holds<Source, T> &&(!detail::OwningTemporary<Source>)VectorView(Source&& source)
      : VectorView(source.data(), static_cast<Index>(source.size())) {}

  /// From a contiguous Eigen row or column.
  template <detail::EigenDense Source>
  requires detail::Holds<Source, T> &&(!detail::OwningTemporary<Source>)VectorView(Source&& source)
      : VectorView(source.data(), source.size()) {
    check_line(source.rows(), source.cols(), source.rows() == 1 ? source.colStride() : source.rowStride());
  }

  /// From an mdspan of one axis.
  template <detail::MdspanOfRank<1> Source>
  requires detail::Holds<Source, T> VectorView(const Source& source)
      : VectorView(detail::first_element(source), detail::extent_of(source, 0)) {
    check_line(1, size_, detail::stride_of(source, 0));
  }

  /// From a view of one row or column, such as the value of a vector Parameter.
  template <class U>
  requires detail::Holds<MatrixView<U>, T> VectorView(const MatrixView<U>& matrix)
      : data_(matrix.data()), size_(matrix.size()), given_(matrix.given()) {
    check_line(matrix.rows(), matrix.cols(), matrix.rows() == 1 ? 1 : matrix.row_stride());
  }

  template <class Mutable>
  requires std::same_as<const Mutable, T> &&(!std::same_as<Mutable, T>)VectorView(const VectorView<Mutable>& other)
      : data_(other.data()), size_(other.size()), given_(other.given()) {}

  template <detail::TemporaryEdit<T> Source>
  VectorView(Source&&) = delete;  // name the edit first: const auto w = parameter.edit();
  template <detail::TemporaryEdit<T> Source>
  VectorView& operator=(Source&&) = delete;  // name the edit first: const auto w = parameter.edit();

  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE bool given() const { return given_; }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE T* data() const { return data_; }
  [[nodiscard]] TRAINKERN_DETAIL_HOST_DEVICE Index size() const { return size_; }
  [[nodiscard]] T* begin() const { return data_; }
  [[nodiscard]] T* end() const { return data_ + size_; }

  /// The index is not checked.
  TRAINKERN_DETAIL_HOST_DEVICE T& operator[](Index i) const { return data_[i]; }

  /// An Eigen::Map of the same elements, as a row vector.
  [[nodiscard]] auto eigen() const {
    return Eigen::Map<detail::ConstLike<T, Eigen::RowVectorX<std::remove_const_t<T>>>>(data_, size_);
  }

 private:
  void check_line(Index rows, Index cols, Index stride) const {
    if (rows > 1 && cols > 1)
      detail::fail("VectorView", "expected one row or column, but the shape is ", rows, " x ", cols);
    if (size_ > 1 && stride != 1) detail::fail("VectorView", "elements must be contiguous, but lie ", stride, " apart");
  }

  T* data_ = nullptr;
  Index size_ = 0;
  bool given_ = false;
};

template <class T>
auto MatrixView<T>::row(Index r) const {
  return VectorView<T>(data_ + r * row_stride_, cols_);
}

namespace detail {

/// What a function's argument becomes when the caller writes `{}`: `template <class Bias = Absent>`.
struct Absent {};

template <class Source, class Fallback>
struct ViewedElement {
  using type = ElementOf<Source>;
};
template <class Fallback>
struct ViewedElement<Absent, Fallback> {
  using type = Fallback;
};

/// The scalar type of an argument, or Fallback for `{}`.
template <class Source, class Fallback = float>
using ScalarOf = std::remove_const_t<typename ViewedElement<std::remove_cvref_t<Source>, Fallback>::type>;

template <class View, class Source>
View view_of(Source&& source) {
  if constexpr (std::same_as<std::remove_cvref_t<Source>, Absent>) {
    return {};
  } else {
    static_assert(!OwningTemporary<Source>, "this temporary would be gone before anyone could read it: name it first");
    static_assert(Holds<Source, ElementOf<View>>,
                  "this argument has another scalar type, or is const but must be written");
    return View(source);
  }
}

/// The views of a function's arguments. An input may be a temporary, since it outlives the call.
template <class Fallback = float, class Source>
auto read_matrix(const Source& source) {
  return view_of<MatrixView<const ScalarOf<Source, Fallback>>>(source);
}
template <class Fallback = float, class Source>
auto read_vector(const Source& source) {
  return view_of<VectorView<const ScalarOf<Source, Fallback>>>(source);
}
template <class Fallback = float, class Source>
auto write_matrix(Source&& source) {
  return view_of<MatrixView<ScalarOf<Source, Fallback>>>(std::forward<Source>(source));
}
template <class Fallback = float, class Source>
auto write_vector(Source&& source) {
  return view_of<VectorView<ScalarOf<Source, Fallback>>>(std::forward<Source>(source));
}

/// The view of an argument that holds row numbers or offsets.
template <class Source>
auto read_ids(const Source& source) {
  using Id = ScalarOf<Source, std::int64_t>;
  static_assert(std::signed_integral<Id> && sizeof(Id) >= 4, "ids and offsets must be int32 or int64");
  return read_vector<std::int64_t>(source);
}

/// The view of an argument that holds hash keys. An unsigned key stands for the int64 with its bits.
template <class Source>
auto read_keys(const Source& source) {
  using Key = ScalarOf<Source, std::int64_t>;
  static_assert(std::integral<Key> && sizeof(Key) >= 4, "keys must be integers of 32 or 64 bits");
  return read_vector<std::int64_t>(source);
}

/// The address of a row, without the checks of a new view.
template <class T>
TRAINKERN_DETAIL_HOST_DEVICE T* row_data(const MatrixView<T>& matrix, Index r) {
  return matrix.data() + r * matrix.row_stride();
}

/// A range of the columns of a view. An absent view gives an absent view.
template <class T>
MatrixView<T> columns_of(const MatrixView<T>& view, Range range) {
  if (!view.given()) return {};
  return {view.data() + (view.size() > 0 ? range.begin : 0), view.rows(), range.size(), view.row_stride()};
}

}  // namespace detail
}  // namespace trainkern
