#pragma once

#include <type_traits>
#include <utility>

#include "trainkern/core/compiler.hpp"

namespace trainkern {

/// A view as a field of an argument struct. It is made from what the view is made from, and is used as that view.
///
/// For data of another type it gives an error that has both types. With a plain view the compiler would say
/// "no matching function", which names neither.
template <class View>
struct Field : View {
  using View::View;
  Field() = default;

  template <class Given>
  // NOLINTNEXTLINE(bugprone-forwarding-reference-overload)
  TRAINKERN_DETAIL_INLINE Field(Given&& given) : View(view_of(std::forward<Given>(given))) {}

 private:
  template <class Given>
  TRAINKERN_DETAIL_INLINE static View view_of(Given&& given) {
    static_assert(std::is_convertible_v<Given, View>,
                  "a field of these arguments cannot view what it is given: that has another scalar type or other "
                  "axes, is const but must be written, or is a temporary");
    if constexpr (std::is_convertible_v<Given, View>) {
      return std::forward<Given>(given);
    } else {
      return {};
    }
  }
};

}  // namespace trainkern
