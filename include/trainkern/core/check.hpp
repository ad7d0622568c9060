#pragma once

#include <string_view>

#include "trainkern/core/footprint.hpp"

namespace trainkern::detail {

/// The argument checks of one public function. Each throws an Error that starts with the function's name.
struct Check {
  std::string_view function;

  template <class... Parts>
  void that(bool condition, const Parts&... message) const {
    if (!condition) fail(function, message...);
  }

  template <class View>
  void given(std::string_view name, const View& view) const {
    that(view.given(), name, " is required, but is absent");
  }

  /// An absent view passes the shape checks.
  template <class T>
  void shape(std::string_view name, const VectorView<T>& view, Index size) const {
    that(!view.given() || view.size() == size, name, " has ", view.size(), " elements, but must have ", size);
  }

  template <class T>
  void shape(std::string_view name, const MatrixView<T>& view, Index rows, Index cols) const {
    that(!view.given() || (view.rows() == rows && view.cols() == cols), name, " is ", view.rows(), " x ", view.cols(),
         ", but must be ", rows, " x ", cols);
  }

  template <class T>
  void shape(std::string_view name, const SequenceView<T>& view, Index steps, Index batch, Index features) const {
    that(!view.given() || (view.steps() == steps && view.batch() == batch && view.features() == features), name, " is ",
         view.steps(), " x ", view.batch(), " x ", view.features(), ", but must be ", steps, " x ", batch, " x ",
         features, " (steps x batch x features)");
  }

  void apart(std::string_view name, const Footprint& view, std::string_view other_name, const Footprint& other) const {
    that(!view.overlaps(other), name, " overlaps ", other_name, ", but must have memory of its own");
  }

  /// For arguments that may be used in place.
  void same_or_apart(std::string_view name, const Footprint& view, std::string_view other_name,
                     const Footprint& other) const {
    that(view == other || !view.overlaps(other), name, " overlaps ", other_name,
         ", but must be the same view or apart from it");
  }

  /// A dropout rate. NaN fails.
  void rate(std::string_view name, double value) const {
    that(value >= 0 && value <= 1, name, " is ", value, ", but must lie in [0, 1]");
  }
};

}  // namespace trainkern::detail
