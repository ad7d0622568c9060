#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <utility>

#include "trainkern/nn/loss_options.hpp"

namespace trainkern {
namespace detail {

/// A view of a matrix of int32 or of int64, as IdVector is of a vector.
class IdMatrix {
 public:
  IdMatrix() = default;

  template <class Source>
  requires std::constructible_from<MatrixView<const std::int32_t>, Source> IdMatrix(Source&& source)
      : narrow_(std::forward<Source>(source)) {}

  template <class Source>
  requires std::constructible_from<MatrixView<const std::int64_t>, Source> IdMatrix(Source&& source)
      : wide_(std::forward<Source>(source)) {}

  [[nodiscard]] bool given() const { return narrow_.given() || wide_.given(); }
  [[nodiscard]] Index rows() const { return narrow_.rows() + wide_.rows(); }
  [[nodiscard]] Index cols() const { return narrow_.cols() + wide_.cols(); }
  std::int64_t operator()(Index r, Index c) const { return narrow_.given() ? narrow_(r, c) : wide_(r, c); }
  operator Footprint() const { return narrow_.given() ? Footprint(narrow_) : Footprint(wide_); }

 private:
  MatrixView<const std::int32_t> narrow_;
  MatrixView<const std::int64_t> wide_;
};

}  // namespace detail

/// The arguments of ctc_loss. T is float or double, and the integers are int32 or int64.
///
/// logits, label_lengths and one of labels and padded_labels are required. d_logits may be logits.
template <class T>
struct CtcLoss {
  SequenceView<const T> logits = {};    ///< steps x batch x classes. Log-probabilities work too.
  detail::IdVector lengths = {};        ///< The number of steps of each sample. If absent, all steps count.
  detail::IdVector labels = {};         ///< The labels of all samples, one after another.
  detail::IdMatrix padded_labels = {};  ///< A row for each sample. What follows its labels is not read.
  detail::IdVector label_lengths = {};  ///< The number of each sample's labels, which may be 0.
  SequenceView<T> d_logits = {};        ///< Overwritten, with zeros past a sample's length.
};

/// The options of ctc_loss.
struct CtcOptions {
  Index blank = 0;  ///< The class that stands for no label.
  /// As in PyTorch, a mean divides each sample's loss by its number of labels, or 1, and the sum by the batch.
  Reduction reduction = Reduction::mean;
  double grad_scale = 1;                ///< Multiplies the gradients, and not the loss.
  VectorView<double> row_losses = {};   ///< If given, gets each sample's weighted loss.
  detail::RealVector row_weights = {};  ///< Multiplies each sample's loss. It has the type of the logits.
  /// Labels that no path can give have a gradient of zeros and an infinite loss. This makes that loss 0.
  bool zero_infinity = false;
};

namespace detail {

inline Index length_of(const IdVector& lengths, Index sample, Index steps) {
  return lengths.given() ? lengths[sample] : steps;
}

/// The checks that the loss and the decoder share.
template <class T>
void check_ctc_input(const Check& check, SequenceView<const T> logits, const IdVector& lengths, Index blank) {
  check.given("logits", logits);
  check.that(blank >= 0 && blank < logits.features(), "blank is ", blank, ", but must be one of ", logits.features(),
             " classes");
  check.that(!lengths.given() || lengths.size() == logits.batch(), "lengths has ", lengths.size(),
             " elements, but the batch has ", logits.batch(), " samples");
  for (Index i = 0; i < lengths.size(); ++i) {
    check.that(lengths[i] >= 0 && lengths[i] <= logits.steps(), "lengths[", i, "] is ", lengths[i],
               ", but must lie in [0, ", logits.steps(), "]");
  }
}

/// Label i of a sample. `first` is the number of labels in the samples before it.
template <class T>
std::int64_t label_of(const CtcLoss<T>& a, Index sample, Index first, Index i) {
  return a.labels.given() ? a.labels[first + i] : a.padded_labels(sample, i);
}

template <class T>
void check_ctc_labels(const Check& check, const CtcLoss<T>& a, Index blank) {
  const Index batch = a.logits.batch(), classes = a.logits.features();
  check.that(a.labels.given() != a.padded_labels.given(), "one of labels and padded_labels is required, but ",
             a.labels.given() ? "both are given" : "both are absent");
  check.that(a.labels.given() || a.padded_labels.rows() == batch, "padded_labels has ", a.padded_labels.rows(),
             " rows, but the batch has ", batch, " samples");
  check.given("label_lengths", a.label_lengths);
  check.that(a.label_lengths.size() == batch, "label_lengths has ", a.label_lengths.size(),
             " elements, but the batch has ", batch, " samples");
  Index first = 0;
  for (Index sample = 0; sample < batch; ++sample) {
    const Index count = a.label_lengths[sample];
    const Index room = a.labels.given() ? a.labels.size() - first : a.padded_labels.cols();
    check.that(count >= 0 && count <= room, "label_lengths[", sample, "] is ", count, ", but must lie in [0, ", room,
               a.labels.given() ? "], for the labels that are left" : "], for the columns of padded_labels");
    for (Index i = 0; i < count; ++i) {
      const std::int64_t label = label_of(a, sample, first, i);
      check.that(label >= 0 && label < classes, "label ", i, " of sample ", sample, " is ", label,
                 ", but must be one of ", classes, " classes");
      check.that(label != blank, "label ", i, " of sample ", sample, " is ", label,
                 ", which is the blank: number the labels around it, or name another class as blank");
    }
    first += count;
  }
  check.that(!a.labels.given() || first == a.labels.size(), "labels has ", a.labels.size(),
             " elements, but label_lengths add up to ", first, ": give labels with padding as padded_labels");
}

template <class T>
void check_ctc(const Check& check, const CtcLoss<T>& a, const CtcOptions& options) {
  check_ctc_input(check, a.logits, a.lengths, options.blank);
  check_ctc_labels(check, a, options.blank);
  check.shape("d_logits", a.d_logits, a.logits.steps(), a.logits.batch(), a.logits.features());
  check_reduction<T>(check, options, a.logits.batch());
  check.apart({{.name = "d_logits", .bytes = a.d_logits, .may_be = {"logits"}}, {"row_losses", options.row_losses}},
              {{"logits", a.logits},
               {"lengths", a.lengths},
               {"labels", a.labels},
               {"padded_labels", a.padded_labels},
               {"label_lengths", a.label_lengths},
               {"row_weights", options.row_weights}});
}

}  // namespace detail
}  // namespace trainkern
