// The Python binding. A tensor is a DLPack capsule or None, and no kernel holds the GIL. _native.pyi has the
// signatures.

#include <nanobind/nanobind.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <tuple>
#include <vector>

#include "call.hpp"
#include "kernels.hpp"

namespace nb = nanobind;
using namespace trainkern_torch;

/// It borrows the capsule's tensor, which lasts for the call.
template <>
struct nb::detail::type_caster<Tensor> {
  NB_TYPE_CASTER(Tensor, const_name("DLPack | None"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (source.is_none()) {
      value = Tensor();
      return true;
    }
    if (PyCapsule_IsValid(source.ptr(), "dltensor") == 0) return false;
    value = Tensor(static_cast<const DlTensor*>(PyCapsule_GetPointer(source.ptr(), "dltensor")));
    return true;
  }
};

namespace {

using List = std::vector<Tensor>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

// Structs come as tuples of their fields.
using OptionsTuple = std::tuple<CellKind, bool, bool>;
using MaskTuple = std::tuple<double, std::uint64_t>;
using ForwardTuple = std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor>;
using BackwardTuple = std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, List, List>;
using StepTuple = std::tuple<std::int64_t, double, double, double, double, double>;

template <class Struct, class Tuple>
Struct as(const Tuple& fields) {
  return std::apply([](const auto&... field) { return Struct{field...}; }, fields);
}

void bind_cells(nb::module_& module) {
  nb::enum_<CellKind>(module, "CellKind")
      .value("lstm", CellKind::lstm)
      .value("gru", CellKind::gru)
      .value("projected_lstm", CellKind::projected_lstm)
      .value("layer_norm_lstm", CellKind::layer_norm_lstm);

  const auto backward = [](Tape& tape, const BackwardTuple& tensors) { tape.backward(as<BackwardTensors>(tensors)); };
  nb::class_<Tape>(module, "Tape", nb::is_weak_referenceable()).def("backward", backward, WithoutGil());

  const auto has_weights = [](const Cell& cell, const List& weights) { return cell.has_weights(weights); };
  const auto evaluate = [](const Cell& cell, const ForwardTuple& tensors) {
    cell.evaluate(as<ForwardTensors>(tensors));
  };
  const auto record = [](const Cell& cell, const ForwardTuple& tensors, const MaskTuple& input,
                         const MaskTuple& recurrent, bool shared_by_batch) {
    return cell.record(as<ForwardTensors>(tensors), {as<Mask>(input), as<Mask>(recurrent), shared_by_batch});
  };
  nb::class_<Cell>(module, "Cell", nb::is_weak_referenceable())
      .def("has_weights", has_weights, WithoutGil())
      .def("evaluate", evaluate, WithoutGil())
      .def("record", record, WithoutGil(), nb::keep_alive<0, 1>());  // the tape keeps its cell

  const auto make_cell = [](const OptionsTuple& options, const List& weights) {
    const bool is_double = !weights.empty() && weights[0].holds<double>();
    return (is_double ? make_double_cell : make_float_cell)(as<CellOptions>(options), weights);
  };
  module.def("make_cell", make_cell, WithoutGil());

  const auto step = [](const OptionsTuple& options, const List& weights, const ForwardTuple& tensors, bool keeps_tape) {
    return run_step(as<CellOptions>(options), weights, as<ForwardTensors>(tensors), keeps_tape);
  };
  module.def("run_step", step, WithoutGil());
}

void bind_dropout(nb::module_& module) {
  const auto forward = [](Tensor x, Tensor bias, Tensor residual, Tensor out, const MaskTuple& mask) {
    bias_dropout_add(x, bias, residual, out, as<Mask>(mask));
  };
  module.def("bias_dropout_add", forward, nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), WithoutGil());

  const auto backward = [](Tensor d_out, Tensor d_x, Tensor d_bias, const MaskTuple& mask) {
    bias_dropout_add_backward(d_out, d_x, d_bias, as<Mask>(mask));
  };
  module.def("bias_dropout_add_backward", backward, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), WithoutGil());
}

void bind_lazy_adam(nb::module_& module) {
  const auto step = [](Tensor table, Tensor momentum, Tensor velocity, Tensor ids, Tensor grads,
                       const StepTuple& options) {
    lazy_adam_step(table, momentum, velocity, ids, grads, as<AdamStep>(options));
  };
  module.def("lazy_adam_step", step, WithoutGil());
  module.def("advise_huge_pages", advise_huge_pages);
}

}  // namespace

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // PyTorch's dispatcher holds the operators, and so the cached cells, beyond the exit
  module.def("use_torch_threads", use_torch_threads);
  bind_cells(module);
  bind_dropout(module);
  bind_lazy_adam(module);
}
