#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "trainkern/module/listing.hpp"

namespace trainkern {

template <class T>
class Parameter;

namespace detail {

struct ModuleState;

/// Such as "1,234,567".
inline std::string with_thousands(Index count) {
  std::string digits = std::to_string(count);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

/// The text of Module::summary(). The count is aligned right, the columns before it left.
inline std::string summarize(const Listing& listing) {
  constexpr std::size_t count_column = 3;
  std::vector<std::array<std::string, 5>> lines{{"path", "type", "shape", "count", ""}};
  Index total = 0, trainable = 0;
  for (const auto& entry : listing.parameters) {
    const AnyParameter* const parameter = entry.parameter;
    const Shape shape = parameter->shape();
    const Index count = element_count(shape);
    total += count;
    if (parameter->trainable()) trainable += count;
    lines.push_back({listing.path_of(entry), std::string(info_of(entry.dtype).name), shape_text(shape),
                     with_thousands(count), parameter->trainable() ? "" : "  frozen"});
  }

  std::array<std::size_t, count_column + 1> widths{};
  for (const auto& line : lines)
    for (std::size_t c = 0; c < widths.size(); ++c) widths[c] = std::max(widths[c], line[c].size());

  std::string text;
  for (const auto& line : lines) {
    for (std::size_t c = 0; c < count_column; ++c) text.append(line[c]).append(widths[c] - line[c].size() + 2, ' ');
    text.append(widths[count_column] - line[count_column].size(), ' ').append(line[count_column]);
    text.append(line.back()).append("\n");
  }
  return text + with_thousands(total) + " values, " + with_thousands(trainable) + " trainable\n";
}

}  // namespace detail

/// A node of a model. It knows the Parameter, Saved and Tracked members that were made with it as their owner, and
/// through them the whole tree. Optimizers and saves refuse a tree that has another Module as a plain member or behind
/// a pointer.
///
/// Walks go depth first in declaration order, and visit a shared module or a tied parameter once, under its
/// first path. They allocate nothing while the structure stays as it is.
class Module : public detail::MemberOwner {
 public:
  Module() : MemberOwner(sizeof(Module)) {}

  /// Pairs of a path, such as "children.0.rnn.kernel", and a reference. Throws Error if a parameter has
  /// another scalar type.
  template <class T>
  [[nodiscard]] std::vector<std::pair<std::string, Parameter<T>&>> named_parameters() {
    return list_parameters<T, Parameter<T>>();
  }
  template <class T>
  [[nodiscard]] std::vector<std::pair<std::string, const Parameter<T>&>> named_parameters() const {
    return list_parameters<T, const Parameter<T>>();
  }

  /// Calls visit(path, parameter) or visit(parameter), which must take a Parameter of any scalar type.
  template <class Visit>
  void for_each_parameter(Visit&& visit) {
    visit_parameters<false>(visit);
  }
  template <class Visit>
  void for_each_parameter(Visit&& visit) const {
    visit_parameters<true>(visit);
  }

  /// Calls visit(path, weight) or visit(weight) with each Trainable: parameters and hash tables, frozen or not.
  template <class Visit>
  void for_each_trainable(Visit&& visit) {
    census_.note_training();  // clear_grads and user-written optimizers come through here
    const auto contents = listing();
    for (const auto& entry : contents->trainables) call(visit, entry.path, *entry.trainable);
  }
  template <class Visit>
  void for_each_trainable(Visit&& visit) const {
    const auto contents = listing();
    for (const auto& entry : contents->trainables) call(visit, entry.path, std::as_const(*entry.trainable));
  }

  /// Calls visit(path, module) or visit(module), for this one first, whose path is empty.
  template <class Visit>
  void for_each_module(Visit&& visit) {
    const auto contents = listing();
    for (const auto& entry : contents->modules) call(visit, entry.path, *entry.module);
  }
  template <class Visit>
  void for_each_module(Visit&& visit) const {
    const auto contents = listing();
    for (const auto& entry : contents->modules) call(visit, entry.path, std::as_const(*entry.module));
  }

  /// Freezes or unfreezes every module and parameter that the tree holds now.
  void set_trainable(bool trainable) {
    const auto contents = listing();
    for (const auto& entry : contents->modules) entry.module->trainable_ = trainable;
    for (const auto& entry : contents->parameters) entry.parameter->set_trainable(trainable);
  }

  /// The value last given to set_trainable(), for a module that trains more than Parameters, such as a hash table.
  [[nodiscard]] bool trainable() const { return trainable_; }

  /// Puts every module that the tree holds now into training, as it is at first, or into evaluation. What is later
  /// added to a module in evaluation is put into evaluation too; what is added to one in training keeps its mode.
  ///
  /// A layer trains only if both this and the `training` of its call say so.
  void set_training(bool training) {
    for_each_module([training](Module& module) { module.training_ = training; });
  }
  [[nodiscard]] bool training() const { return training_; }

  /// Gives a context to the layers of this tree, to its optimizers and to the functions on its gradients. It also
  /// applies to modules that are added later, and no longer to those that are removed. `{}` resets it.
  ///
  /// For each field, the first value that is not the default wins: the call's, the layer's, and then those of the
  /// modules that hold it. The executor and the workspace are not owned, and a call that would use one after it has
  /// been destroyed throws Error. Layers that share a workspace must not be called at the same time.
  ///
  /// Throws Error, with nothing changed, on an instruction set that is not supported.
  void set_context(const Context& context) {
    detail::check_context("Module::set_context", context);
    own_context_ = std::make_unique<const detail::KeptContext>(context);
    update_context();
  }

  /// The context of a call on this module that was given `call`. A module of your own hands it to the kernels.
  [[nodiscard]] Context effective_context(const Context& call = {}) const {
    return context_ ? context_->complete(call) : call;
  }

  /// Declares it a model of its own, such as a teacher. A Module may then have it as a plain member or point to it, and
  /// neither trains nor saves it.
  void set_standalone() const { census_.note_standalone(); }

  /// A table of the parameters' paths, types, shapes and counts, with totals.
  [[nodiscard]] std::string summary() const { return detail::summarize(*listing()); }

 protected:
  /// For state that a Saved member cannot hold: sizes that depend on each other, or data too large to copy.
  virtual void save_state(StateWriter& /*writer*/) const {}
  /// Reads what save_state() wrote. It must change nothing directly, but through the reader's read functions and
  /// on_commit(), which run only if the whole load succeeds.
  virtual void load_state(StateReader& /*reader*/) {}

 private:
  friend struct detail::ModuleState;

  [[nodiscard]] std::shared_ptr<const detail::Listing> listing() const {
    census_.note_use_as_model();
    return detail::Listing::of(*this);
  }

  template <class T, class Listed>
  [[nodiscard]] std::vector<std::pair<std::string, Listed&>> list_parameters() const {
    const auto contents = listing();
    std::vector<std::pair<std::string, Listed&>> listed;
    listed.reserve(contents->parameters.size());
    for (const auto& entry : contents->parameters) {
      const std::string& path = contents->path_of(entry);
      if (entry.dtype != detail::dtype_of<T>()) {
        detail::fail("named_parameters", path, " is ", detail::info_of(entry.dtype).name, ", not ",
                     detail::info_of(detail::dtype_of<T>()).name, "; for_each_parameter serves a mixed model");
      }
      listed.emplace_back(path, static_cast<Listed&>(*entry.parameter));
    }
    return listed;
  }

  template <bool Const, class Visit>
  void visit_parameters(Visit& visit) const {
    const auto contents = listing();
    for (const auto& entry : contents->parameters) {
      detail::with_real_type(entry.dtype, [&]<class T>(T) {
        using Visited = std::conditional_t<Const, const Parameter<T>, Parameter<T>>;
        call(visit, contents->path_of(entry), static_cast<Visited&>(*entry.parameter));
      });
    }
  }

  template <class Visit, class Item>
  static void call(Visit& visit, const std::string& path, Item& item) {
    if constexpr (std::is_invocable_v<Visit&, const std::string&, Item&>) {
      visit(path, item);
    } else {
      visit(item);
    }
  }

  bool trainable_ = true;
};

namespace detail {

/// The model argument of an optimizer, a save or a load. It takes any Module, and notes its class for refuse_strays.
/// Base is Module or const Module.
template <class Base>
class AsModel {
 public:
  template <class T>
  requires std::is_convertible_v<T&&, Base&> AsModel(T&& model) : model_(model) {
    if constexpr (std::is_base_of_v<Module, std::remove_cvref_t<T>>) note_class(model);
    census_of(model_).note_use_as_model();
  }

  operator Base&() const { return model_; }

 private:
  Base& model_;
};

template <class>
TRAINKERN_DETAIL_NOINLINE std::shared_ptr<const Listing> Listing::of(const Module& root) {
  const std::scoped_lock guard(root.contents_mutex_);
  if (root.contents_) return root.contents_;
  const auto listing = std::make_shared<Listing>();
  // The root owns the listing, so an owning pointer back to the root would be a cycle.
  const std::shared_ptr<Module> unowned_root(std::shared_ptr<Module>(), const_cast<Module*>(&root));
  std::string path;
  listing->add_module(path, unowned_root);
  for (const auto& entry : listing->trainables)
    listing->gradients.push_back(&TrainableAccess::gradient(*entry.trainable));
  listing->seen_ = decltype(seen_)();
  root.contents_ = listing;
  return listing;
}

TRAINKERN_DETAIL_PRECOMPILED(std::shared_ptr<const Listing> Listing::of<void>(const Module&));

inline std::shared_ptr<const Listing> Listing::of_whole(const Module& part) {
  const MemberOwner* whole = &part;
  while (!whole->parents_.empty()) whole = whole->parents_.front();
  return of(static_cast<const Module&>(*whole));
}

TRAINKERN_DETAIL_NOINLINE inline void Listing::add_module(std::string& path, std::shared_ptr<Module> module) {
  if (const auto [seen, is_new] = seen_.try_emplace(module.get(), modules.size()); !is_new) {
    aliases.push_back({.path = path, .first_path = modules[seen->second].path, .module = module.get()});
    return;
  }
  const Module& owner = *module;
  modules.push_back({.path = path, .module = std::move(module)});
  const std::function<void(const AnyObject&)> add_child = [&](const AnyObject& object) {
    if (auto child = object.share<Module>()) add_module(path, std::move(child));
  };
  const std::size_t length = path.size();
  for (Member* member = owner.first_member_; member != nullptr; member = member->next_) {
    if (length > 0 && !member->name_.empty()) path += '.';
    path += member->name_;
    member->list_in(*this, path);
    member->for_each_child(path, add_child);
    path.resize(length);
  }
}

}  // namespace detail
}  // namespace trainkern
