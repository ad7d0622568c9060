#pragma once

// The device's twins of what a model on the host holds. That model starts them, and takes them back for a checkpoint.

#include <cstdint>
#include <list>
#include <stdexcept>
#include <string>
#include <trainkern/cuda.hpp>
#include <trainkern/trainkern.hpp>
#include <type_traits>
#include <utility>
#include <vector>

namespace cuda_language_model {

namespace tk = trainkern;
using Context = tk::cuda::Context;

template <class Gradient, class Adam>
struct Weight {
  tk::Parameter<float>& original;
  tk::cuda::Matrix<float> value;
  Gradient grad;
  Adam adam;
};

using Dense = Weight<tk::cuda::Matrix<float>, tk::cuda::DenseAdam<float>>;
using Table = Weight<tk::cuda::SparseGradient, tk::cuda::LazyAdam<float>>;

/// The keys of a generator. A graph holds the first, and the device counts how many have been used since.
class Keys {
 public:
  Keys(tk::SeedGenerator& original, std::uint64_t per_step)
      : original_(original), first_(original.state()), per_step_(per_step) {}

  /// Key number i of a step, for a call in context().
  [[nodiscard]] tk::RandomKey key(std::uint64_t i = 0) const { return {first_.seed, first_.stream + i}; }
  [[nodiscard]] Context context(Context base) const {
    base.key_offset = used_.data();
    return base;
  }

  void end_step(const Context& context) { used_.advance(per_step_, context); }
  void download(std::uint64_t steps) const { original_.resume(key(steps * per_step_)); }

 private:
  tk::SeedGenerator& original_;
  tk::RandomKey first_;
  std::uint64_t per_step_;
  tk::cuda::KeyOffset used_;
};

class Twins {
 public:
  Twins(tk::Module& model, tk::Adam& adam, const Context& context) : model_(model), adam_(adam), context_(context) {}

  /// Each makes the twin of what the model has at this path.
  Dense& dense(const std::string& path) {
    tk::Parameter<float>& p = parameter(path);
    return uploaded(dense_, {p, {p.rows(), p.cols()}, {p.rows(), p.cols()}, {p.rows(), p.cols(), adam_.options()}});
  }
  Table& table(const std::string& path) {
    tk::Parameter<float>& p = parameter(path);
    return uploaded(
        tables_, {p, {p.rows(), p.cols()}, tk::cuda::SparseGradient(p.cols()), {p.rows(), p.cols(), adam_.options()}});
  }
  template <class Layer>
  const Keys& keys(const std::string& path, std::uint64_t per_step) {
    Layer* layer = nullptr;
    model_.for_each_module([&](const std::string& name, tk::Module& part) {
      if (name == path) layer = dynamic_cast<Layer*>(&part);
    });
    if (layer == nullptr) throw std::logic_error("the model has no such layer at " + path);
    return keys_.emplace_back(layer->seeds(), per_step);
  }

  void zero_grads() {
    for (Dense& weight : dense_) tk::cuda::zero(weight.grad, context_);
    for (Table& weight : tables_) weight.grad.clear();
  }

  void clip_and_step(double largest_norm) {
    tk::cuda::clip_grad_norm(gradients_, largest_norm, {}, context_);
    for_each_weight([&](auto& weight) { weight.adam.step(weight.value, weight.grad, context_); });
    for (Keys& keys : keys_) keys.end_step(context_);
  }

  void set_learning_rate(double rate) {
    adam_.set_learning_rate(rate);
    for_each_weight([&](auto& weight) { weight.adam.set_learning_rate(rate, context_); });
  }

  /// `steps` have been taken on the device.
  void download(std::uint64_t steps) {
    for_each_weight([&](auto& weight) {
      tk::cuda::download(weight.value, weight.original.edit(), context_);
      tk::cuda::download_state(weight.adam, adam_, weight.original, context_);
    });
    for (const Keys& keys : keys_) keys.download(steps);
  }

 private:
  tk::Parameter<float>& parameter(const std::string& path) {
    for (const auto& [name, found] : model_.named_parameters<float>()) {
      if (name == path) return found;
    }
    throw std::logic_error("the model has no parameter at " + path);
  }

  template <class Twin>
  Twin& uploaded(std::list<Twin>& twins, std::type_identity_t<Twin> fresh) {
    Twin& weight = twins.emplace_back(std::move(fresh));
    tk::cuda::upload(weight.original.value(), weight.value, context_);
    tk::cuda::upload_state(adam_, weight.original, weight.adam, context_);
    gradients_.emplace_back(weight.grad);
    return weight;
  }

  template <class Visit>
  void for_each_weight(const Visit& visit) {
    for (Dense& weight : dense_) visit(weight);
    for (Table& weight : tables_) visit(weight);
  }

  tk::Module& model_;
  tk::Adam& adam_;
  Context context_;
  std::list<Dense> dense_;
  std::list<Table> tables_;
  std::list<Keys> keys_;
  std::vector<tk::cuda::GradientRef> gradients_;
};

}  // namespace cuda_language_model
