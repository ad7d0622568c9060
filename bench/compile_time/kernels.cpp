// Calls one kernel of each module.

#include <cstddef>
#include <cstdint>
#include <trainkern/trainkern.hpp>
#include <vector>

namespace tk = trainkern;

std::size_t use(tk::Matrix<float>& x, tk::Matrix<float>& y, const tk::LstmCell<float>& cell, tk::RnnTape<float>& tape,
                tk::LazyAdam<float>& adam, const std::vector<std::int64_t>& ids, tk::Module& model) {
  tk::bias_dropout_add(x, y.row(0), x, x, {.rate = 0.1, .key = {1, 2}});
  cell.forward({.x = tk::time_major(x, 4), .y = tk::time_major(y, 4)}, tape);
  adam.step(x, ids, y);
  return model.named_parameters<float>().size();
}
