#pragma once

#include <concepts>
#include <limits>
#include <utility>

#include "trainkern/nn/cpu/ctc.hpp"
#include "trainkern/nn/cpu/top_k.hpp"

namespace trainkern {
namespace detail {

template <class T>
double run_ctc_loss(const CtcLoss<T>& arguments, const CtcOptions& options, const Context& context) {
  static_assert(FullPrecision<T>, "ctc_loss takes float or double");
  const Check check{"ctc_loss"};
  check_context(check.function, context);
  check_ctc(check, arguments, options);
  Workspace own;
  return CtcPass<T>(arguments, options, workspace_or(context, own), context).run();
}

TRAINKERN_DETAIL_PRECOMPILED(double run_ctc_loss(const CtcLoss<float>&, const CtcOptions&, const Context&));

}  // namespace detail

/// Connectionist temporal classification: the negative log-likelihood of each sample's labels, reduced to one loss, and
/// that loss's gradient. It takes the softmax of the logits itself.
///
/// A logit of minus infinity masks its class, and steps past a length are not read. Scratch comes from the context's
/// workspace, or is allocated if there is none. Throws Error on a shape mismatch, an overlap, a bad length or option,
/// or a label that is the blank or out of range, before anything is written.
template <class T = float>
double ctc_loss(const CtcLoss<T>& arguments, const CtcOptions& options = {}, const Context& context = {}) {
  return detail::run_ctc_loss(arguments, options, context);
}

/// The options of ctc_greedy_decode.
struct CtcDecodeOptions {
  Index blank = 0;                ///< The class that stands for no label.
  detail::IdVector lengths = {};  ///< The number of steps of each sample. If absent, all steps count.
};

/// Takes each step's likeliest class, merges its repeats, and drops the blanks.
///
/// logits is steps x batch x classes. labels is batch x steps, and gets each sample's labels, padded with -1.
/// label_lengths has batch elements, and gets each sample's number of labels. Both are int32 or int64. Classes rank as
/// in top_k. Throws Error on a shape mismatch, an overlap, or a bad length or blank, before anything is written.
template <class T, class Labels, class LabelLengths>
void ctc_greedy_decode(SequenceView<T> logits, Labels&& labels, LabelLengths&& label_lengths,
                       const CtcDecodeOptions& options = {}, const Context& context = {}) {
  using namespace detail;
  using Id = ScalarOf<Labels>;
  using Count = ScalarOf<LabelLengths>;
  static_assert(Real<std::remove_const_t<T>>, "logits must be float, double, Eigen::half or Eigen::bfloat16");
  static_assert(std::signed_integral<Id> && sizeof(Id) >= 4 && std::signed_integral<Count> && sizeof(Count) >= 4,
                "labels and label_lengths must be int32 or int64");
  const Check check{"ctc_greedy_decode"};
  const SequenceView<const T> scores = logits;
  const auto decoded = write_matrix(std::forward<Labels>(labels));
  const auto counts = write_vector(std::forward<LabelLengths>(label_lengths));
  const Index steps = logits.steps(), classes = logits.features();
  check_context(check.function, context);
  check_ctc_input(check, scores, options.lengths, options.blank);
  check.required("labels", decoded, logits.batch(), steps);
  check.required("label_lengths", counts, logits.batch());
  check.that(classes - 1 <= std::numeric_limits<Id>::max() && steps <= std::numeric_limits<Count>::max(),
             "there are too many classes or steps for int32");
  check.apart({{"labels", decoded}, {"label_lengths", counts}}, {{"logits", scores}, {"lengths", options.lengths}});

  share_rows(context, logits.batch(), steps * classes, [&](Range samples) {
    for (Index sample = samples.begin; sample < samples.end; ++sample) {
      Count count = 0;
      Id previous = -1;
      for (Index t = 0; t < length_of(options.lengths, sample, steps); ++t) {
        Id best = 0;
        top_k_of_row(&scores(t, sample, 0), classes, &best, 1, context.isa);
        if (best != previous && best != options.blank) decoded(sample, count++) = best;
        previous = best;
      }
      counts[sample] = count;
      for (Index i = count; i < steps; ++i) decoded(sample, i) = -1;
    }
  });
}

}  // namespace trainkern
