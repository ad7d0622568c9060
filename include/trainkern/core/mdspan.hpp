#pragma once

// What a view needs of an mdspan. It is recognised by its members, so any library's works, also before C++23.

#include <cstddef>
#include <type_traits>
#include <utility>

#include "trainkern/core/types.hpp"

namespace trainkern::detail {

template <class Source, class Plain = std::remove_cvref_t<Source>>
concept Mdspan = requires(const Plain& source) {
  typename Plain::accessor_type;
  source.data_handle();
  source.mapping();
};

template <class Source, std::size_t rank>
concept MdspanOfRank = Mdspan<Source> &&(std::remove_cvref_t<Source>::rank() == rank);

template <class Source>
inline constexpr bool has_default_accessor = false;
template <template <class...> class Span, class T, class Extents, class Layout, class Accessor>
inline constexpr bool has_default_accessor<Span<T, Extents, Layout, Accessor>> =
    std::is_same_v<Accessor, typename Span<T, Extents>::accessor_type>;

template <Mdspan Source>
auto* first_element(const Source& source) {
  static_assert(
      has_default_accessor<Source>,
      "an mdspan must have the default accessor: another may stand for a device's memory, or for other values");
  static_assert(Source::is_always_strided(), "an mdspan must have a layout with strides");
  const auto offset_of_zeros = [&]<std::size_t... axes>(std::index_sequence<axes...>) {
    return source.mapping()(static_cast<typename Source::index_type>(0 * axes)...);
  };
  return source.data_handle() + (source.empty() ? 0 : offset_of_zeros(std::make_index_sequence<Source::rank()>()));
}

template <Mdspan Source>
Index extent_of(const Source& source, std::size_t axis) {
  return static_cast<Index>(source.extent(axis));
}

template <Mdspan Source>
Index stride_of(const Source& source, std::size_t axis) {
  return static_cast<Index>(source.stride(axis));
}

}  // namespace trainkern::detail
