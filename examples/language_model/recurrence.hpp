#pragma once

#include <optional>
#include <trainkern/trainkern.hpp>

namespace language_model {

namespace tk = trainkern;
using Matrix = tk::Matrix<float>;

/// The choices that the command line makes for the LSTMs.
struct LstmChoices {
  bool shared_by_batch = false;
  bool bf16 = false;
};

/// A stateful LSTM between matrices of float. With bf16 it rounds what goes in and out; its weights stay float.
class Recurrence {
 public:
  Recurrence(tk::Module& parent, tk::Index width, double rate, const LstmChoices& choices,
             const tk::SeedGenerator& seeds) {
    const tk::RecurrentOptions options{
        .dropout = rate, .recurrent_dropout = rate, .stateful = true, .shared_by_batch = choices.shared_by_batch};
    if (choices.bf16) {
      narrow_.emplace(parent, "lstm", width, width, seeds.fork("lstm"), options);
    } else {
      wide_.emplace(parent, "lstm", width, width, seeds.fork("lstm"), options);
    }
  }

  void forward(const Matrix& x, Matrix& y, tk::Index batch, const tk::Context& context) {
    batch_ = batch;
    if (wide_) return (*wide_)->forward({.x = tk::time_major(x, batch), .y = tk::time_major(y, batch)}, context);
    in_ = x.cast<Eigen::bfloat16>();
    out_.resizeLike(y);
    (*narrow_)->forward({.x = tk::time_major(in_, batch), .y = tk::time_major(out_, batch)}, context);
    y = out_.cast<float>();
  }

  void backward(const Matrix& d_y, Matrix& d_x, const tk::Context& context) {
    if (wide_)
      return (*wide_)->backward({.d_y = tk::time_major(d_y, batch_), .d_x = tk::time_major(d_x, batch_)}, context);
    in_ = d_y.cast<Eigen::bfloat16>();
    (*narrow_)->backward({.d_y = tk::time_major(in_, batch_), .d_x = tk::time_major(out_, batch_)}, context);
    d_x = out_.cast<float>();
  }

  void reset_state() {
    if (wide_) (*wide_)->reset_state();
    if (narrow_) (*narrow_)->reset_state();
  }

 private:
  std::optional<tk::Tracked<tk::Lstm<float>>> wide_;
  std::optional<tk::Tracked<tk::Lstm<Eigen::bfloat16>>> narrow_;
  tk::Matrix<Eigen::bfloat16> in_, out_;
  tk::Index batch_ = 0;
};

}  // namespace language_model
