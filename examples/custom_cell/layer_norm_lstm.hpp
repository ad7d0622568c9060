#pragma once

// A recurrent cell that trainkern does not have, from the parts that it lends out.
//
//   z = gain * normalize(mask(x) * kernel + mask(h) * recurrent_kernel) + bias
//   i, f, o = sigmoid of their quarters of z, and g = tanh of its quarter
//   c = f * c + i * g
//   h = o * tanh(c)

#include <cstddef>
#include <span>
#include <trainkern/trainkern.hpp>
#include <vector>

namespace custom_cell {

namespace tk = trainkern;
using Matrix = tk::Matrix<float>;
using Array = Eigen::Array<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

class LayerNormLstm : public tk::Module {
 public:
  /// Both rates must be above 0.
  LayerNormLstm(tk::Index inputs, tk::Index units, tk::RnnDropout rates, tk::SeedGenerator seeds)
      : units_(units),
        kernel_(*this, "kernel", inputs, 4 * units),
        recurrent_kernel_(*this, "recurrent_kernel", units, 4 * units),
        gain_(*this, "gain", 4 * units),
        bias_(*this, "bias", 4 * units),
        masks_(*this, "masks", rates, seeds.fork("masks")) {
    tk::glorot_uniform(kernel_, seeds.next());
    tk::orthogonal(recurrent_kernel_, seeds.next());
    gain_.edit().view().eigen().setOnes();
    bias_.edit().view().eigen().middleCols(units, units).setOnes();  // the forget gate starts open
  }

  /// The final h, batch x units.
  Matrix forward(tk::SequenceView<const float> x, bool training) {
    // While this scope lives, every step gets the same masks. The next call gets new ones.
    const auto scope = masks_->sequence();
    Array h = Array::Zero(x.batch(), units_), c = h;
    steps_.resize(static_cast<std::size_t>(x.steps()));
    tk::Index t = 0;
    for (Step& step : steps_) {
      step.x = x.step(t++).eigen();
      step.h = h;
      step.c = c;
      if (training) {
        masks_->input_masks(x.batch(), x.features())[0].apply(step.x, step.x);
        masks_->recurrent_masks(x.batch(), units_)[0].apply(step.h, step.h);
      }
      open_gates(step);
      c = gate(step.gates, 1) * c + gate(step.gates, 0) * gate(step.gates, 2);
      step.tanh_c = c.tanh();
      h = gate(step.gates, 3) * step.tanh_c;
    }
    // Backward comes after the scope has ended, so it needs a copy.
    if (training) recurrent_mask_ = masks_->recurrent_masks(x.batch(), units_)[0];
    return h;
  }

  /// Adds to the gradients of the parameters, from that of the final h of a training call.
  void backward(Array d_h) {
    Array d_c = Array::Zero(d_h.rows(), units_), d_z(d_h.rows(), 4 * units_);
    for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
      const auto i = gate(step->gates, 0), f = gate(step->gates, 1);
      const auto g = gate(step->gates, 2), o = gate(step->gates, 3);
      d_c += d_h * o * (1 - step->tanh_c.square());
      gate(d_z, 0) = d_c * g * i * (1 - i);
      gate(d_z, 1) = d_c * step->c * f * (1 - f);
      gate(d_z, 2) = d_c * i * (1 - g.square());
      gate(d_z, 3) = d_h * step->tanh_c * o * (1 - o);
      d_c *= f;

      normalize_backward(*step, d_z);
      tk::matmul(step->x, d_z, kernel_.edit_grad(), {.transpose_a = true, .accumulate = true});
      tk::matmul(step->h, d_z, recurrent_kernel_.edit_grad(), {.transpose_a = true, .accumulate = true});
      tk::matmul(d_z, recurrent_kernel_.value(), d_h, {.transpose_b = true});
      recurrent_mask_.apply(d_h, d_h);  // a mask is its own backward
    }
  }

 private:
  /// What backward needs of a step.
  struct Step {
    Array x, h, c;  // as they came in; x and h are masked
    Array normalized, gates, tanh_c;
    Eigen::ArrayXf deviation;
  };

  Array::ColsBlockXpr gate(Array& all, int index) const { return all.middleCols(index * units_, units_); }

  void open_gates(Step& step) const {
    Array z(step.x.rows(), 4 * units_);
    tk::matmul(step.x, kernel_.value(), z);
    tk::matmul(step.h, recurrent_kernel_.value(), z, {.accumulate = true});

    z.colwise() -= z.rowwise().mean().eval();
    step.deviation = (z.square().rowwise().mean() + 1e-5F).sqrt();
    step.normalized = z.colwise() / step.deviation;
    z = step.normalized.rowwise() * gain_.value().row(0).eigen().array();
    z.rowwise() += bias_.value().row(0).eigen().array();

    step.gates = z.logistic();
    gate(step.gates, 2) = gate(z, 2).tanh();
  }

  /// Turns the gradient of z into that of the two products' sum.
  void normalize_backward(const Step& step, Array& d_z) {
    bias_.edit_grad().row(0).eigen().array() += d_z.colwise().sum();
    gain_.edit_grad().row(0).eigen().array() += (d_z * step.normalized).colwise().sum();
    d_z.rowwise() *= gain_.value().row(0).eigen().array();
    const Eigen::ArrayXf mean = d_z.rowwise().mean(), slope = (d_z * step.normalized).rowwise().mean();
    d_z = ((d_z - step.normalized.colwise() * slope).colwise() - mean).colwise() / step.deviation;
  }

  tk::Index units_;
  tk::Parameter<float> kernel_, recurrent_kernel_, gain_, bias_;
  tk::Saved<tk::RnnMaskCache> masks_;  // a checkpoint holds its generator, so a resumed run gets new masks
  tk::DropoutMask recurrent_mask_;
  std::vector<Step> steps_;
};

}  // namespace custom_cell
