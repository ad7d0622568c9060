#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <span>
#include <string>
#include <trainkern/trainkern.hpp>

namespace click_model {

/// The log loss and the area under the ROC curve of any number of lines, in fixed memory. Checkpoints hold it.
///
/// The area comes from histograms of the logits. Two logits in one bin count as a tie.
class Metrics : public trainkern::Module {
 public:
  void add(std::span<const float> logits, std::span<const float> labels) {
    for (std::size_t line = 0; line < labels.size(); ++line) {
      const double logit = logits[line];
      const bool clicked = labels[line] > 0;
      const double margin = clicked ? logit : -logit;
      *loss_sum_ += std::max(-margin, 0.0) + std::log1p(std::exp(-std::abs(margin)));
      ++(clicked ? *clicks_ : *others_)[bin_of(logit)];
      ++*lines_;
    }
  }

  void clear() {
    std::fill(clicks_->begin(), clicks_->end(), 0);
    std::fill(others_->begin(), others_->end(), 0);
    loss_sum_ = 0;
    lines_ = 0;
  }

  [[nodiscard]] std::int64_t lines() const { return *lines_; }
  [[nodiscard]] double log_loss() const { return *loss_sum_ / static_cast<double>(lines()); }

  /// The chance that a click has a larger logit than a line without one. NaN unless there are both.
  [[nodiscard]] double auc() const {
    double clicks = 0, others_below = 0, ordered_pairs = 0;
    for (std::size_t bin = 0; bin < bins; ++bin) {
      const auto clicks_here = static_cast<double>((*clicks_)[bin]);
      const auto others_here = static_cast<double>((*others_)[bin]);
      ordered_pairs += clicks_here * (others_below + others_here / 2);
      clicks += clicks_here;
      others_below += others_here;
    }
    return ordered_pairs / (clicks * others_below);
  }

  [[nodiscard]] std::string text() const {
    std::array<char, 64> text{};
    const double area = auc();
    std::snprintf(text.data(), text.size(), std::isnan(area) ? "log loss %.4f, no AUC" : "log loss %.4f, AUC %.4f",
                  log_loss(), area);
    return text.data();
  }

 private:
  static constexpr std::size_t bins = 1 << 13;
  static constexpr double largest_logit = 16;

  static std::size_t bin_of(double logit) {
    const double place = (logit / largest_logit + 1) / 2 * bins;
    return static_cast<std::size_t>(std::fmin(std::fmax(place, 0), bins - 1));
  }

  trainkern::Saved<std::array<std::int64_t, bins>> clicks_{*this, "clicks"}, others_{*this, "others"};
  trainkern::Saved<double> loss_sum_{*this, "loss_sum"};
  trainkern::Saved<std::int64_t> lines_{*this, "lines"};
};

}  // namespace click_model
