#pragma once

#include <array>
#include <initializer_list>
#include <limits>
#include <span>
#include <string_view>

#include "trainkern/core/footprint.hpp"

namespace trainkern::detail {

/// The memory of an argument, under its name.
struct Argument {
  std::string_view name;
  Footprint bytes;
  std::array<std::string_view, 2> may_be = {};  ///< The inputs that this output may replace in place.
};

/// The argument checks of one public function. Each throws an Error that starts with the function's name.
struct Check {
  Check() = default;
  Check(const FunctionName& name) : function(name) {}
  Check(std::string_view owner, const char* member) : function(owner, member) {}

  FunctionName function;

  template <class... Parts>
  void that(bool condition, const Parts&... message) const {
    if (!condition) fail(function, message...);
  }

  template <class View>
  void given(std::string_view name, const View& view) const {
    that(view.given(), name, " is required, but is absent");
  }

  void not_negative(Index rows, Index cols) const {
    that(rows >= 0 && cols >= 0, "the shape ", rows, " x ", cols, " is negative");
  }

  /// An absent view passes the shape checks.
  template <class T>
  TRAINKERN_DETAIL_NOINLINE void shape(std::string_view name, const VectorView<T>& view, Index size) const {
    if (!view.given() || view.size() == size) return;
    fail(function, name, " has ", view.size(), " elements, but must have ", size);
  }

  template <class T>
  TRAINKERN_DETAIL_NOINLINE void shape(std::string_view name, const MatrixView<T>& view, Index rows, Index cols) const {
    if (!view.given() || (view.rows() == rows && view.cols() == cols)) return;
    fail(function, name, " is ", view.rows(), " x ", view.cols(), ", but must be ", rows, " x ", cols);
  }

  template <class T>
  TRAINKERN_DETAIL_NOINLINE void shape(std::string_view name, const SequenceView<T>& view, Index steps, Index batch,
                                       Index features) const {
    if (!view.given() || (view.steps() == steps && view.batch() == batch && view.features() == features)) return;
    fail(function, name, " is ", view.steps(), " x ", view.batch(), " x ", view.features(), ", but must be ", steps,
         " x ", batch, " x ", features, " (steps x batch x features)");
  }

  /// The view must be given, and have these sizes.
  template <class View, class... Sizes>
  void required(std::string_view name, const View& view, Sizes... sizes) const {
    given(name, view);
    shape(name, view, sizes...);
  }

  /// No output overlaps itself, another output or an input, unless it is the very view that it may replace.
  ///
  /// It is a template only because nvcc 13 otherwise garbles the braced lists in a call from another template.
  template <class = void>
  TRAINKERN_DETAIL_NOINLINE void apart(std::initializer_list<Argument> outputs,
                                       std::initializer_list<Argument> inputs = {}) const {
    for (const Argument& output : outputs) {
      that(!output.bytes.overlaps_itself(), "the steps or samples of ", output.name, " overlap each other");
      for (const Argument& earlier : std::span(outputs.begin(), &output)) pair_apart(output, earlier);
      for (const Argument& input : inputs) pair_apart(output, input);
    }
  }

  /// NaN fails every range, since `inside` is then false.
  void range(std::string_view name, double value, bool inside, std::string_view range) const {
    that(inside, name, " is ", value, ", but must lie in ", range);
  }

  /// A dropout rate.
  void rate(std::string_view name, double value) const { range(name, value, value >= 0 && value <= 1, "[0, 1]"); }

  void finite_and_not_negative(std::string_view name, double value) const {
    range(name, value, value >= 0 && value <= std::numeric_limits<double>::max(), "[0, inf)");
  }

 private:
  void pair_apart(const Argument& output, const Argument& other) const {
    if (!output.bytes.overlaps(other.bytes)) return;
    const bool in_place = other.name == output.may_be[0] || other.name == output.may_be[1];
    that(in_place, output.name, " overlaps ", other.name, ", but must have memory of its own");
    that(output.bytes == other.bytes, output.name, " overlaps ", other.name,
         ", but must be the same view or apart from it");
  }
};

}  // namespace trainkern::detail
