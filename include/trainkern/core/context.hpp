#pragma once

#include <concepts>
#include <memory>
#include <type_traits>

#include "trainkern/core/isa.hpp"
#include "trainkern/core/types.hpp"
#include "trainkern/core/workspace.hpp"

namespace trainkern {

/// Refers to something that can be called with an Index, without owning it or allocating.
class TaskRef {
 public:
  template <class Task>
  requires(!std::same_as<std::remove_cvref_t<Task>, TaskRef> && std::invocable<Task&, Index>) TaskRef(Task&& task)
      : task_(std::addressof(task)), call_([](const void* erased, Index i) {
          (*static_cast<std::remove_reference_t<Task>*>(const_cast<void*>(erased)))(i);
        }) {}

  void operator()(Index i) const { call_(task_, i); }

 private:
  const void* task_;
  void (*call_)(const void*, Index);
};

/// Runs the kernels' tasks on threads. Derive from it to use a pool of your own, or see ThreadPool.
class Executor {
 public:
  virtual ~Executor() = default;

  /// How many tasks can run at once.
  [[nodiscard]] virtual int concurrency() const = 0;

  /// Calls task(i) once for each i in [0, n), in any order and on any threads, and waits for all.
  ///
  /// The library's tasks never throw, never wait for each other and never call run.
  virtual void run(Index n, TaskRef task) = 0;

 private:
  friend class detail::KeptContext;
  detail::Lifetime lifetime_;
};

/// How exact the matrix products of `float` must be.
enum class Precision {
  inherit,  ///< As the model's context says, and otherwise full.
  full,     ///< No operand is rounded.
  bf16      ///< Operands may be rounded to bfloat16, where that is faster. Storage and sums stay float.
};

namespace detail {
template <class T>
struct ProductKernels;
}

/// Where a kernel runs: the last argument of each. The default is serial, on the best instruction set.
///
/// In a call on a Module, a field that is left at its default comes from Module::set_context.
struct Context {
  Executor* executor = nullptr;    ///< Not owned. Null runs on the calling thread.
  Isa isa = best_isa();            ///< A kernel throws Error if this CPU does not support it.
  Workspace* workspace = nullptr;  ///< Not owned. Scratch memory that calls reuse, one call at a time.
  Precision precision = Precision::inherit;
  /// Set by `emulate`: software that stands in for the CPU's bf16 instructions.
  const detail::ProductKernels<float>* emulation = nullptr;
};

namespace detail {

TRAINKERN_DETAIL_NOINLINE inline void check_context(const FunctionName& function, const Context& context) {
  if (!supported(context.isa)) {
    fail(function, "the context's isa is ", name_of(context.isa), ", which is not supported on this CPU; its best is ",
         name_of(widest_isa()));
  }
}

/// The context's workspace, or `fallback` where it has none.
inline Workspace& workspace_or(const Context& context, Workspace& fallback) {
  return context.workspace != nullptr ? *context.workspace : fallback;
}

/// The context, with `fallback` as its workspace if it has none.
inline Context with_workspace(Context context, Workspace& fallback) {
  context.workspace = &workspace_or(context, fallback);
  return context;
}

}  // namespace detail
}  // namespace trainkern
