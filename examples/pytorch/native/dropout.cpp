#include <trainkern/dropout.hpp>

#include "call.hpp"
#include "kernels.hpp"

namespace trainkern_torch {
namespace {

tk::Dropout options_of(const Mask& mask) { return {.rate = mask.rate, .key = {mask.seed, 0}}; }

/// Calls work(X(), Out()) with the element types of x and of out, which is X or Compute<X>.
template <class Work>
void with_element_types(const Tensor& x, const Tensor& out, const Work& work) {
  with_element_type(x, [&]<class X>(X element) {
    if (out.holds<X>()) return work(element, element);
    work(element, tk::Compute<X>());
  });
}

}  // namespace

void bias_dropout_add(Tensor x, Tensor bias, Tensor residual, Tensor out, const Mask& mask) {
  with_element_types(x, out, [&]<class X, class Out>(X /*element*/, Out /*element*/) {
    tk::bias_dropout_add(x.matrix<const X>(), bias.vector<const tk::Compute<X>>(), residual.matrix<const Out>(),
                         out.matrix<Out>(), options_of(mask), Call().context());
  });
}

void bias_dropout_add_backward(Tensor d_out, Tensor d_x, Tensor d_bias, const Mask& mask) {
  with_element_types(d_x, d_out, [&]<class X, class Out>(X /*element*/, Out /*element*/) {
    tk::bias_dropout_add_backward(d_out.matrix<const Out>(), d_x.matrix<X>(), d_bias.vector<tk::Compute<X>>(),
                                  options_of(mask), Call().context());
  });
}

}  // namespace trainkern_torch
