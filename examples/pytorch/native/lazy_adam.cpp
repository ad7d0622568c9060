#include <trainkern/sparse/lazy_adam_step.hpp>

#include "call.hpp"
#include "kernels.hpp"

namespace trainkern_torch {

void advise_huge_pages(Tensor bytes) {
  const auto memory = bytes.vector<std::uint8_t>();
  tk::detail::advise_huge_pages(memory.data(), static_cast<std::size_t>(memory.size()));
}

void lazy_adam_step(Tensor table, Tensor momentum, Tensor velocity, Tensor ids, Tensor grads, const AdamStep& step) {
  // PyTorch's optimizers let NaN through, and leave it to GradScaler or the loop to skip such a batch.
  const tk::AdamOptions options{.learning_rate = step.learning_rate,
                                .beta1 = step.beta1,
                                .beta2 = step.beta2,
                                .epsilon = step.epsilon,
                                .weight_decay = step.weight_decay,
                                .check_finite = false};
  with_element_type(table, [&]<class T>(T /*element*/) {
    using C = tk::Compute<T>;
    tk::lazy_adam_step(table.matrix<T>(), momentum.matrix<C>(), velocity.matrix<C>(), ids.vector<const std::int64_t>(),
                       grads.matrix<const C>(), {.step = step.number, .options = options}, Call().context());
  });
}

}  // namespace trainkern_torch
