#pragma once

#include <memory>

#include "trainkern/core/context.hpp"

namespace trainkern::detail {

/// A context that is stored for later calls. It detects when its executor or its workspace has been destroyed.
class KeptContext {
 public:
  explicit KeptContext(const Context& context) : context_(context) {
    if (context.executor != nullptr) executor_ = context.executor->lifetime_.watch();
    if (context.workspace != nullptr) workspace_ = context.workspace->lifetime_.watch();
  }

  /// Takes from `outer` each field that is at its default here.
  void inherit_from(const KeptContext& outer) {
    if (context_.executor == nullptr) executor_ = outer.executor_;
    if (context_.workspace == nullptr) workspace_ = outer.workspace_;
    context_ = outer.fill_in(context_);
  }

  /// `call`, with each field that is at its default taken from here. Throws Error if one of those was destroyed.
  [[nodiscard]] TRAINKERN_DETAIL_NOINLINE Context complete(const Context& call) const {
    if (call.executor == nullptr && context_.executor != nullptr && executor_.expired()) refuse_destroyed("executor");
    if (call.workspace == nullptr && context_.workspace != nullptr && workspace_.expired())
      refuse_destroyed("workspace");
    return fill_in(call);
  }

  /// A new executor or workspace at the address of a destroyed one counts as different.
  [[nodiscard]] bool same_as(const KeptContext& other) const {
    const auto same_object = [](const Watch& a, const Watch& b) { return !a.owner_before(b) && !b.owner_before(a); };
    return same_object(executor_, other.executor_) && same_object(workspace_, other.workspace_) &&
           context_.isa == other.context_.isa && context_.precision == other.context_.precision &&
           context_.emulation == other.context_.emulation;
  }

 private:
  using Watch = std::weak_ptr<const void>;

  [[nodiscard]] Context fill_in(Context call) const {
    if (call.executor == nullptr) call.executor = context_.executor;
    if (call.isa == best_isa()) call.isa = context_.isa;
    if (call.workspace == nullptr) call.workspace = context_.workspace;
    if (call.precision == Precision::inherit) call.precision = context_.precision;
    if (call.emulation == nullptr) call.emulation = context_.emulation;
    return call;
  }

  [[noreturn]] static void refuse_destroyed(const char* field) {
    fail("Module::set_context", "the ", field, " that it was given has been destroyed: keep it for as long as the ",
         "model is used, or call set_context again without it");
  }

  Context context_;
  Watch executor_, workspace_;
};

}  // namespace trainkern::detail
