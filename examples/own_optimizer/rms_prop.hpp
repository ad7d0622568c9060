#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <trainkern/optim.hpp>
#include <unordered_map>

/// RMSprop for a whole model. It sees rows alone, so it is lazy for embeddings and hash tables without knowing of them.
class RmsProp {
 public:
  explicit RmsProp(trainkern::Module& model) : model_(model) {}

  void step(float learning_rate) {
    model_.for_each_trainable([&](const std::string& path, trainkern::Trainable& weight) {
      auto& rows = mean_squares_[path];
      weight.update_rows([&](std::int64_t id, trainkern::VectorView<float> w, trainkern::VectorView<const float> g) {
        Eigen::ArrayXf& v = rows.try_emplace(id, Eigen::ArrayXf::Zero(g.size())).first->second;
        for (trainkern::Index c = 0; c < g.size(); ++c) {
          v[c] = decay * v[c] + (1 - decay) * g[c] * g[c];
          w[c] -= learning_rate * g[c] / (std::sqrt(v[c]) + epsilon);
        }
      });
    });
  }

 private:
  static constexpr float decay = 0.99F, epsilon = 1e-8F;
  trainkern::Module& model_;
  std::unordered_map<std::string, std::unordered_map<std::int64_t, Eigen::ArrayXf>> mean_squares_;  // by path and row
};
